"""What a source holds, before any picture is decoded: a row for each example."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from jaxcnn.data.files import File
from jaxcnn.data.images import Range, as_nhwc, converted, measured, rescaled
from jaxcnn.data.labels import as_names
from jaxcnn.data.storage import selected
from jaxcnn.errors import FileError


@dataclass(frozen=True)
class Choices:
    """The user's answers where a source can be read in several ways; see `load_data`."""

    labels: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    inherited: tuple[str, ...] = ()  # which columns are only a run's, and so may be missing here
    needs_labels: bool = True  # Prediction does not.
    ignores_splits: bool = False  # so that all examples are taken as one split

    def insists_on(self, flag: str) -> bool:
        """Whether the user has named that column for this very source."""
        return bool(getattr(self, flag)) and flag not in self.inherited


@dataclass(frozen=True, eq=False)
class Manifest:
    """The examples of a folder or file. In its arrays of text, "" means that nothing says."""

    origin: str  # the folder or file
    images: np.ndarray | list[File]  # pixels, or picture files
    names: np.ndarray
    labels: np.ndarray
    splits: np.ndarray  # train, val or test
    groups: np.ndarray | None = None
    reading: str = ""  # how the source was understood, as a phrase
    value_range: Range | None = None  # if the pixels have been `measured`
    ids: tuple[str, list[str]] | None = None  # a table's own column of ids: its name and cells

    @staticmethod
    def of_array(
        file: File, images: np.ndarray, labels: Any, split: Any, variable: str = "", **more: Any
    ) -> Manifest:
        """`labels` may be None, and `split` is one word for all the images, or one for each."""
        count, name = len(images), f"{file.path}:{variable}" if variable else file.path
        texts = np.full(count, "") if labels is None else as_names(labels)
        if len(texts) != count:
            raise FileError(f"{file}: {count} images need {count} labels, not {len(texts)}.")
        names = np.array([f"{name}[{row}]" for row in range(count)], object)
        return Manifest(str(file), images, names, texts, np.broadcast_to(split, count), **more)

    def measured(self) -> tuple[np.ndarray, Range | None]:
        """Its pixels as training images, and their value range."""
        images = as_nhwc(np.asarray(self.images))
        return measured(images) if self.value_range is None else (images, self.value_range)

    def pixels(self, value_range: Range | None, dtype: DTypeLike) -> np.ndarray:
        """Its pixels, kept as training images of that value range and type are."""
        images = as_nhwc(np.asarray(self.images))
        if self.value_range is None:
            return converted(images, value_range, dtype)
        return rescaled(images, self.value_range, value_range, dtype)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, mask: np.ndarray) -> Manifest:
        if mask.all():
            return self
        rows = np.flatnonzero(mask)
        images, groups = self.images, None if self.groups is None else self.groups[rows]
        images = [images[n] for n in rows] if isinstance(images, list) else selected(images, rows)
        columns = {name: getattr(self, name)[rows] for name in ("names", "labels", "splits")}
        return replace(self, images=images, groups=groups, **columns)
