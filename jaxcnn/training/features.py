"""Frozen first layers give the same for an image in every epoch, so they are run only once."""

from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from jaxcnn.data.split import Split
from jaxcnn.inference.forward import compute
from jaxcnn.inference.run import PLAIN, Run
from jaxcnn.layers.base import Layer, Shape
from jaxcnn.model.sections import cut_after_fixed
from jaxcnn.model.shapes import summarize
from jaxcnn.training.augment import Augment

MOST_FEATURES = 250_000_000  # numbers


class Cut(NamedTuple):
    """A model in two parts."""

    once: Layer
    shape: Shape  # of what that gives for one image
    each_step: Layer

    def features(self, run: Run, images: np.ndarray) -> np.ndarray:
        first_part = replace(run, model=self.once, loss="", views=PLAIN)
        return compute(first_part, images).reshape(-1, *self.shape)


def cut_for_features(model: Layer, split: Split, augment: Augment) -> Cut | None:
    """None if nothing is frozen there, the images change, or the features would be too many."""
    once, each_step = cut_after_fixed(model)
    if augment != Augment() or not any(node.frozen for node in once.nodes):
        return None
    shape = summarize(once, split.images.shape[1:])[-1].output_shape
    return Cut(once, shape, each_step) if len(split) * prod(shape) <= MOST_FEATURES else None
