"""What a recipe needs to know of a data set."""

from dataclasses import dataclass

from jaxcnn.data.dataset import Dataset, require_dataset


@dataclass(frozen=True)
class DatasetInfo:
    """The defaults are MNIST's."""

    count: int = 60_000
    shape: tuple[int, ...] = (28, 28, 1)
    classes: int = 10
    handwriting: bool = True

    @staticmethod
    def of(data: Dataset) -> "DatasetInfo":
        require_dataset(data)
        return DatasetInfo(
            len(data.train), data.shape, len(data.classes), data.preprocess.pen is not None
        )
