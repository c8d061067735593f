"""What a recipe needs to know of a data set."""

from dataclasses import dataclass

from jaxcnn.data.dataset import Dataset


@dataclass(frozen=True)
class Traits:
    """The defaults are MNIST's."""

    count: int = 60_000
    shape: tuple[int, ...] = (28, 28, 1)
    classes: int = 10
    handwriting: bool = True

    @staticmethod
    def of(data: Dataset) -> "Traits":
        sample = data.train.images[:: max(1, len(data.train) // 1000)]
        # Pen strokes leave most of a black page empty: 81% in MNIST, against 50% in Fashion-MNIST.
        handwriting = data.shape[-1] == 1 and (sample == 0).mean() > 0.65
        return Traits(len(data.train), data.shape, len(data.classes), bool(handwriting))
