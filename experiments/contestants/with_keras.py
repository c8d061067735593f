"""Keras on TensorFlow, with batches cached in memory and many steps to a call."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from workloads import Workload

from contestants import LEARNING_RATE, Contestant, Network, Predict, Spec
from contestants.trial import in_batches

os.environ.update(KERAS_BACKEND="tensorflow", TF_CPP_MIN_LOG_LEVEL="3")
import keras
import tensorflow as tf


def prepare(workload: Workload, network: Network, variant: str) -> Contestant:
    inputs = keras.Input(workload.shape)
    model = keras.Model(inputs, _sequence(network.specs, inputs))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    # The best of 1, 8, 32 and 128, or within the noise of it.
    model.compile(keras.optimizers.Adam(LEARNING_RATE), loss, steps_per_execution=32)

    def trainer(images: np.ndarray, labels: np.ndarray) -> Callable[[], Any]:
        batches = tf.data.Dataset.from_tensor_slices((images / np.float32(255), labels))
        batches = batches.batch(workload.batch, drop_remainder=True).cache()
        return lambda: model.fit(batches, verbose=0, shuffle=False)

    def predictor(_: np.ndarray) -> Predict:
        # `model.predict` spends tens of milliseconds on setting up each call.
        forward = tf.function(lambda x: tf.nn.softmax(model(tf.cast(x, tf.float32) / 255)))
        return in_batches(lambda images: forward(images).numpy(), 250)

    return Contestant(trainer, predictor)


def _sequence(specs: list[Spec], x: Any) -> Any:
    for spec in specs:
        x = _layer(spec, x)
    return x


def _layer(spec: Spec, x: Any) -> Any:
    kind, given, _, branches = spec
    layers = keras.layers
    # The workloads pad only so as to keep the size.
    padding = "valid" if given.get("padding") in ("valid", 0) else "same"
    window = given.get("size"), given.get("stride"), padding

    def conv() -> Any:
        options = {"dilation_rate": given["dilation"], "use_bias": given["bias"]}
        if 1 < given["groups"] == given["maps"] == x.shape[-1]:  # It has a faster kernel.
            return layers.DepthwiseConv2D(*window, **options)(x)
        return layers.Conv2D(given["maps"], *window, groups=given["groups"], **options)(x)

    builders: dict[str, Callable[[], Any]] = {
        "Conv": conv,
        "Gelu": lambda: keras.activations.gelu(x, approximate=not given["exact"]),
        "Dense": lambda: layers.Dense(given["units"])(layers.Flatten()(x)),
        "MaxPool": lambda: layers.MaxPooling2D(*window)(x),
        "MeanPool": lambda: layers.AveragePooling2D(*window)(x),
        "GlobalMeanPool": lambda: layers.GlobalAveragePooling2D()(x),
        "BatchNorm": lambda: layers.BatchNormalization()(x),
        "Residual": lambda: layers.Add()([_sequence(branch, x) for branch in branches]),
    }
    return builders.get(kind, lambda: layers.Activation(kind.lower())(x))()
