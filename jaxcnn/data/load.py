"""From a name or a path to labelled images."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from jaxcnn.data.dataset import Dataset, Split
from jaxcnn.data.download import DOWNLOADS, fetch
from jaxcnn.data.files import File, list_files, reading
from jaxcnn.data.handwriting.pen import Pen
from jaxcnn.data.labels import listing, number_classes, positions_in
from jaxcnn.data.readers import idx, read_parts
from jaxcnn.data.readers.part import Part
from jaxcnn.errors import DataError
from jaxcnn.hints import did_you_mean_path

log = logging.getLogger(__name__)

Source = str | os.PathLike[str]
BUILT_IN = ("mnist-mini", "digits5x5")
NAMES = (*BUILT_IN, *DOWNLOADS)
IMAGE_SIZE = 64
_KINDS = (
    "Give a folder or an archive with a folder of pictures for each class, a CSV, .npz or .mat "
    f"file, IDX or CIFAR-10 files, or one of {', '.join(NAMES)}."
)


class Taker(Protocol):
    """What images are prepared for: a run."""

    @property
    def input_shape(self) -> tuple[int, ...]: ...
    @property
    def classes(self) -> tuple[str, ...]: ...
    @property
    def pen(self) -> Pen | None: ...
    @property
    def white(self) -> int | None: ...


def load_data(
    source: Source = "mnist-mini",
    *,
    image_size: int | None = None,
    handwriting: bool | None = None,
    like: Taker | None = None,
) -> Dataset:
    """A data set by one of the NAMES, or from a folder, an archive or a file.

    Picture files are scaled down to about `image_size` pixels a side, 64 by default; or with
    `handwriting` redrawn as MNIST's digits are; or prepared as the run `like` prepares them.

    >>> data = load_data("mnist-mini")
    >>> data.train.images.shape, len(data.test), data.classes[:3]
    ((8000, 28, 28, 1), 2000, ('0', '1', '2'))
    """
    if image_size is not None and image_size < 1:
        raise DataError(f"image_size must be 1 or more, not {image_size}.")
    form: tuple[tuple[int, ...], Pen | None] | int = image_size or IMAGE_SIZE
    if like is not None:
        form = like.input_shape, None if handwriting is False else like.pen
    elif handwriting:
        form = (28, 28, 1), Pen()
    path = locate(source)
    with reading(path):
        parts = _labelled_parts(path)
        if "train" not in parts and len(parts) > 1:
            raise DataError(f"It has only {listing(list(parts))} images; name the others train.")
        for role in parts.keys() - {"train"} if len(parts) > 1 else ():
            _check_classes(parts[role], number_classes(parts["train"].labels)[1])
        splits = {role: _as_split(own, source) for role, own in _decoded(parts, form).items()}
        data = _assembled(splits)
    are_pictures = any(isinstance(part.images, list) for part in parts.values())
    return replace(
        data,
        source=str(source if source in NAMES else path.resolve()),
        options={"image_size": image_size, "handwriting": handwriting},
        redrawn=form[1] if are_pictures and isinstance(form, tuple) else None,
    )


def load_test(source: Source, run: Taker, redraw: bool = True) -> tuple[Split, bool]:
    """The test images, or else all of them; and whether it is the latter."""
    path = locate(source)
    with reading(path):
        parts = _labelled_parts(path)
        role = next(role for role in ("test", "val", "train") if role in parts)
        _check_classes(parts[role], run.classes)
        form = run.input_shape, run.pen if redraw else None
        (part,) = _decoded({role: parts[role]}, form).values()
        return _as_split(part, source), len(parts) == 1


def locate(source: Source) -> Path:
    if source in BUILT_IN:
        return Path(__file__).parent / "builtin" / f"{source}.npz"
    if isinstance(source, str) and source in DOWNLOADS:
        return fetch(source)
    if not os.path.lexists(path := Path(source).expanduser()) or not str(source):
        remedy = did_you_mean_path(path, NAMES) or f" {_KINDS}"
        raise DataError(f"{source}: There is no such data.{remedy}")
    return path


def _labelled_parts(path: Path) -> dict[str, Part]:
    if path.is_file() and (name := idx.set_of(path.name)) is not None:
        beside = sorted(path.parent.iterdir())
        files = [File.at(other) for other in beside if idx.set_of(other.name) == name]
    else:
        files = list_files(path)
    found = read_parts(files)
    parts: dict[str, Part] = {}
    for part in found:
        if part.labels is None:
            if len(found) == 1:
                raise DataError(
                    f"{part.origin}: It has no labels; `jaxcnn predict` reads such files."
                )
            log.warning(f"Left out, as they have no labels: images in {part.origin}.")
        elif (other := parts.setdefault(part.role or "train", part)) is not part:
            raise DataError(f"Both {other.origin} and {part.origin} could be meant. Give one.")
    if not parts:
        problem = f"It has no labelled images among {listing([f.name for f in files], 3)}"
        raise DataError(f"{problem if files else 'It is empty'}. {_KINDS}")
    return parts


def _check_classes(part: Part, classes: tuple[str, ...]) -> None:
    """Before its pictures are decoded, which may take long."""
    if isinstance(part.images, list):
        positions_in(classes, number_classes(part.labels)[1])


def _assembled(splits: dict[str, Split]) -> Dataset:
    if len(splits) == 1:
        return Dataset.from_split(*splits.values())
    if "test" in splits:
        return Dataset(splits["train"], splits["test"], val=splits.get("val"))
    log.info("There is no test split, so the validation images serve as one.")
    return Dataset(splits["train"], splits["val"])


def _decoded(parts: dict[str, Part], form: tuple | int) -> dict[str, Part]:
    """With pixels in place of picture files. They are read together, so as to get one shape."""
    listed = {role: part for role, part in parts.items() if isinstance(part.images, list)}
    if not listed:
        return parts
    from jaxcnn.data.decoding import Form, read_cached

    files = [file for part in listed.values() for file in part.images]
    pixels = read_cached(files, form if isinstance(form, int) else Form(*form))
    pieces = np.split(pixels, np.cumsum([len(part.images) for part in listed.values()]))
    return parts | {role: listed[role]._replace(images=own) for role, own in zip(listed, pieces)}


def _as_split(part: Part, source: Source) -> Split:
    with reading(Path(part.origin)):
        labels, classes = number_classes(part.labels)
        if isinstance(source, str) and source in DOWNLOADS and DOWNLOADS[source].classes:
            classes = tuple(DOWNLOADS[source].classes[int(name)] for name in classes)
        return Split(np.asarray(part.images), labels, classes, part.white)
