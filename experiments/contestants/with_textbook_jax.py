"""JAX as tutorials write it: `lax` operations, and one jitted step to a call."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from workloads import Workload

import jaxcnn as jc
from contestants import LEARNING_RATE, Contestant, Network, Predict


def prepare(workload: Workload, network: Network, variant: str) -> Contestant:
    model, optimizer = jc.parse_model(workload.model), optax.adam(LEARNING_RATE)
    params, state = jc.init(model, jax.random.key(0), workload.shape)

    @jax.jit
    def step(params: Any, state: Any, moments: Any, x: jax.Array, y: jax.Array) -> Any:
        def loss(params: Any) -> Any:
            outputs, new_state = jc.apply(model, params, state, x, train=True, tuned=False)
            return optax.softmax_cross_entropy_with_integer_labels(outputs, y).mean(), new_state

        gradient, state = jax.grad(loss, has_aux=True)(params)
        updates, moments = optimizer.update(gradient, moments)
        return optax.apply_updates(params, updates), state, moments

    def trainer(images: np.ndarray, labels: np.ndarray) -> Callable[[], None]:
        cuts = range(workload.batch, len(images), workload.batch)
        arrays = (np.split(array, cuts) for array in (images / np.float32(255), labels))
        batches, start = jax.device_put(list(zip(*arrays))), (params, state, optimizer.init(params))

        def epoch() -> None:
            carry = start
            for batch in batches:
                carry = step(*carry, *batch)
            jax.block_until_ready(carry)

        return epoch

    def predictor(_: np.ndarray) -> Predict:
        @jax.jit
        def forward(params: Any, x: jax.Array) -> jax.Array:
            return jax.nn.softmax(jc.apply(model, params, state, x / 255, tuned=False)[0])

        size = 100 if jax.default_backend() == "cpu" else 5000
        return lambda images: np.concatenate(
            [forward(params, images[i : i + size]) for i in range(0, len(images), size)]
        )

    return Contestant(trainer, predictor)
