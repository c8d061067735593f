"""From a name or a path to labelled images."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jaxcnn.data.dataset import Dataset
from jaxcnn.data.download import class_names
from jaxcnn.data.files import reading
from jaxcnn.data.handwriting.pen import Pen
from jaxcnn.data.labels import listing, natural_order, positions_in
from jaxcnn.data.layout.reading import KEYWORDS
from jaxcnn.data.manifest import Choices, Manifest
from jaxcnn.data.preparing import read_splits
from jaxcnn.data.preprocess import Preprocess, Size
from jaxcnn.data.sources import Examples, Source, canonical, find_examples, locate
from jaxcnn.data.split import Split
from jaxcnn.errors import DataError
from jaxcnn.files import as_path

log = logging.getLogger(__name__)

IMAGE_SIZE = 64
GLYPHS = "digits5x5"  # Its five glyphs are there to be memorised, so they are its test set too.


def load_data(
    source: Source = "mnist-mini",
    *,
    image_size: int | None = None,
    handwriting: bool | None = None,
    like: Any = None,
    labels: Source | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
) -> Dataset:
    """Read labelled images, and divide them into splits.

    Args:
        source: A folder, an archive or a file; or mnist-mini, digits5x5, mnist, fashion-mnist or
            cifar10.
        image_size: Pictures are scaled down to an area of at most this squared. Default: 64.
        handwriting: Whether to redraw pictures as MNIST's digits are.
        like: A run whose way of preparing pictures to use, in place of `image_size`.
        labels: The table that holds the labels; or "folders", "subfolders" or "names", to take
            them from the pictures' paths. By default they are searched for.
        label_column: The column with the labels, or one-hot columns with commas between them.
        group_column: A column, such as a patient's id, whose rows stay on one side of a split.

    >>> data = load_data("mnist-mini")
    >>> data.train.images.shape, len(data.test), data.classes[:3]
    ((8000, 28, 28, 1), 2000, ('0', '1', '2'))
    """
    if image_size is not None and image_size < 1:
        raise DataError(f"image_size must be 1 or more, not {image_size}.")
    choices = choices_of(labels, label_column, group_column)
    form: Preprocess | Size = Size(image_size or IMAGE_SIZE)
    if isinstance(like, Size):
        form = Preprocess((28, 28, 1), Pen()) if handwriting else like
    elif like is not None:
        form = like if isinstance(like, Preprocess) else like.preprocess
        form = replace(form, pen=None) if handwriting is False else form
    elif handwriting:
        form = Preprocess((28, 28, 1), Pen())
    # Weights that have seen only 8-bit pictures are no reason to flatten deeper ones.
    may_be_deep = isinstance(like, Preprocess) and like.dtype == "uint8" and not like.pen
    with reading(path := locate(source)):
        examples = find_examples(source, path, choices)
        if len(examples) > 1:
            if "train" not in examples:
                raise DataError(
                    f"It has only {listing([*examples])} images; name the others train."
                )
            _check_classes(examples, _classes_of(examples["train"]))
        splits, decoded_with = read_splits(examples, path, form, may_be_deep)
        if classes := class_names(source):
            splits = {name: split.relabelled(classes) for name, split in splits.items()}
        if len(splits) == 1:
            has_range = isinstance(form, Preprocess) and form.dtype == "float32"
            data = Dataset.from_split(next(iter(splits.values())), keep_range=has_range)
        else:
            data = _assembled(splits) if source == GLYPHS else _assembled(splits).without_repeats()
    options = {"image_size": image_size, "handwriting": handwriting, "labels": choices.labels}
    options |= {"label_column": label_column, "group_column": group_column}
    return replace(data, source=canonical(source), options=options, decoded_with=decoded_with)


def load_test(
    source: Source, preprocess: Preprocess, classes: tuple[str, ...], choices: Choices
) -> tuple[Split, bool]:
    """The source's test images, or else all of them; and whether it is the latter."""
    path = locate(source)
    with reading(path):
        examples = find_examples(source, path, choices)
        name = [name for name in examples if name != "excluded"][-1]
        _check_classes(own := {name: examples[name]}, classes)
        split = read_splits(own, path, preprocess)[0][name]
        split = split.rescaled(preprocess.value_range, preprocess.dtype).relabelled(classes)
        preprocess.checked(split.images)
    return split, len(examples) == 1


def choices_of(
    labels: Source | None, label_column: str | None, group_column: str | None
) -> Choices:
    """A table is named by its whole path, so that a run's flags find it from any folder."""
    if labels is not None and labels not in KEYWORDS and as_path(labels).is_file():
        labels = canonical(labels)
    return Choices(None if labels is None else str(labels), label_column, group_column)


def _check_classes(examples: Examples, classes: Sequence[str]) -> None:
    """Before pictures are decoded, which may take long."""
    for name in examples.keys() - {"excluded"}:
        positions_in(classes, _classes_of(examples[name]))


def _classes_of(manifests: list[Manifest]) -> list[str]:
    return sorted({name for own in manifests for name in own.labels.tolist()}, key=natural_order)


def _assembled(splits: dict[str, Split]) -> Dataset:
    unused = (("excluded", splits["excluded"]),) if "excluded" in splits else ()
    if "test" not in splits:
        log.info("There is no test split, so the validation images serve as one.")
        return Dataset(splits["train"], splits["val"], unused=unused)
    return Dataset(splits["train"], splits["test"], val=splits.get("val") or None, unused=unused)
