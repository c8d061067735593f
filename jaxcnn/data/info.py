"""What a recipe needs to know of a data set."""

from dataclasses import dataclass

import numpy as np

from jaxcnn.data.dataset import Dataset, require_dataset


@dataclass(frozen=True)
class DatasetInfo:
    """The defaults are MNIST's."""

    count: int = 60_000
    shape: tuple[int, ...] = (28, 28, 1)
    classes: int = 10
    handwriting: bool = True
    imbalance: float = 1.0  # the size of the largest class over that of the smallest

    @staticmethod
    def of(data: Dataset) -> DatasetInfo:
        require_dataset(data)
        sizes = np.unique(data.train.labels, return_counts=True)[1]
        is_writing, imbalance = data.preprocess.pen is not None, float(sizes.max() / sizes.min())
        return DatasetInfo(len(data.train), data.shape, len(data.classes), is_writing, imbalance)

    @property
    def class_weights(self) -> str | None:
        """The value of that option which keeps rare classes from being ignored."""
        return "sqrt_balanced" if self.imbalance > 1.5 else None
