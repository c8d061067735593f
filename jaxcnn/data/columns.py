"""Which of a table's columns hold the labels, the splits and the groups."""

import re
from functools import cached_property

import numpy as np

from jaxcnn.data.labels import is_same_partition, listing
from jaxcnn.data.manifest import Choices
from jaxcnn.data.table import Rows, is_number
from jaxcnn.data.words import NO_SPLIT, own_words, split_in, words_in
from jaxcnn.errors import DataError, did_you_mean

Found = dict[str, np.ndarray]  # columns by name

# The names of a column of labels, the surest first.
_LABEL_NAMES = (
    r"labels?",
    r"label[ _-]?(name|id|index|idx)",
    r"(class|category|target)([ _-]?(name|id|index|idx|label))?|classes|digit",
    r"y",
)
ID = re.compile(r"id|index|(image|img|row)[ _]?id", re.IGNORECASE)
ROW_NUMBER = re.compile(r"|unnamed: \d+", re.IGNORECASE)  # as pandas writes it
_MEASURE = re.compile(r"(roi\.)?[xy]_?(\d|min|max)?|w|h|width|height|channels|k?fold", re.I)
_SPLIT_NAMES = {"split", "usage", "subset", "partition"}
_MISSING = re.compile(r"|nan|n/a|null|-?inf|#.*[!?]|#n/a", re.IGNORECASE)
_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


class Columns:
    """A table's columns of text. One without a name is known by its number, from 1."""

    def __init__(self, rows: Rows, places: list[int], header: list[str], choices: Choices) -> None:
        """`rows` has the cells of the columns at `places`. The `header` may be empty."""
        self.row_numbers, self.has_header, self.choices = rows.numbers, bool(header), choices
        self.cells: Found = {}
        for place, cells in zip(places, rows.cells.T):
            name = "".join(header[place : place + 1])
            is_row_number = header and ROW_NUMBER.fullmatch(name) and len({*cells}) == len(cells)
            if not is_row_number and (name or any(cells)):
                self.cells[name if name and name not in self.cells else str(place + 1)] = cells

    def groups(self) -> np.ndarray | None:
        name = self._find(self.choices.group_column)
        return None if name is None else _cleaned(self.cells[name])

    @cached_property
    def splits(self) -> tuple[str, np.ndarray] | None:
        """The column that gives the splits, if one does, and each row's."""
        for name, cells in self.cells.items():
            is_label = name == self._find(self.choices.label_column) or label_rank(name) is not None
            if not is_label and len({*cells}) <= 12:
                values, places = np.unique(_cleaned(cells), return_inverse=True)
                if splits := self._as_splits(name, values.tolist()):
                    return name, np.array(splits)[places]
        return None

    @cached_property
    def named_labels(self) -> Found:
        """The columns that the user, or their own names, mark as the labels."""
        wanted = self.choices.label_column or ""
        if name := self._find(wanted):
            return {name: _cleaned(self.cells[name])}
        if all(several := [self._find(own.strip()) or "" for own in wanted.split(",")]):
            return self._one_hot(several, must=True)
        if self.choices.insists_on("label_column"):
            return {}
        # Beside an x, a y is a coordinate.
        has_x = any("x" in words_in(name) for name in self.cells)
        ranks = {
            name: label_rank(name) for name in self._free() if not (has_x and name in ("y", "Y"))
        }
        best = min((rank for rank in ranks.values() if rank is not None), default=-1)
        return _distinct({x: _cleaned(self.cells[x]) for x in ranks if ranks[x] == best})

    @cached_property
    def possible_labels(self) -> Found:
        """The columns whose values could be classes. One-hot columns count as one."""
        if self.choices.insists_on("label_column"):
            return {}
        found = {x: _cleaned(self.cells[x]) for x in self._free() if not _MEASURE.fullmatch(x)}
        found = {n: x for n, x in found.items() if not (ID.fullmatch(n) and len({*x}) == len(x))}
        one_hot = self._own_one_hot
        # Values must repeat, unless the table is small and the column has no rival.
        most = max(len(self.row_numbers) / 2, 20 if len(found) == 1 else 0)
        single = {n: x for n, x in found.items() if not (one_hot and n in self._binary)}
        return _distinct({n: x for n, x in single.items() if _is_categorical(x, most)}) | one_hot

    @property
    def has_sure_labels(self) -> bool:
        """Whether a column is named as the labels, or one-hot columns have no rival."""
        if self.named_labels:
            return True
        return (
            bool(self.possible_labels) and self.possible_labels.keys() == self._own_one_hot.keys()
        )

    def only_one(self, found: Found) -> tuple[str, np.ndarray] | None:
        """A phrase that names the one column that was found, and its cells."""
        if len(found) > 1:
            several = " If an image can have several classes: multi-label data is not supported."
            raise DataError(
                "Cannot tell which column holds the classes. Pass --label_column with one of: "
                f"{listing(list(found), 30)}.{several * all(map(_is_binary, found.values()))}"
            )
        for name, cells in found.items():
            return f"the column {name}" if name in self.cells else "the one-hot columns", cells
        return None

    def checked(self, labels: np.ndarray, splits: np.ndarray) -> np.ndarray:
        """Only a test image may lack its label. One value for all of those is a placeholder."""
        is_test = splits == "test"
        lacking = (labels == "") & ~is_test & (splits != NO_SPLIT)
        if lacking.any() and not lacking.all():
            rows = listing([*map(str, self.row_numbers[lacking])], 8)
            start = f"Rows {rows} have" if lacking.sum() > 1 else f"Row {rows} has"
            raise DataError(f"{start} no label. Fill that in, or delete the row.")
        if several := [x for x in {*labels.tolist()} if re.fullmatch(r"\[.*,.*\]", x)]:
            raise DataError(
                f"An image has the labels {min(several)}; multi-label data is not supported."
            )
        is_placeholder = is_test.sum() > 3 and len({*labels[is_test].tolist()}) == 1
        return np.where(is_test, "", labels) if is_placeholder else labels

    def _as_splits(self, name: str, values: list[str]) -> list[str] | None:
        """Cells may name splits, as Training and PublicTest do, or answer a name like is_valid."""
        split, truths = split_in(name), [_TRUTH.get(value.lower()) for value in values]
        is_yes_or_no = split in ("train", "val", "test") and {*truths} == {True, False}
        if is_yes_or_no and self._is_question(name):
            return [split if truth else "test" if split == "train" else "train" for truth in truths]
        splits = {value: "" if own_words(value) else split_in(value) for value in values if value}
        if {*splits} == {"Public", "Private"} and name == "Usage":  # Kaggle's two test sets
            splits = dict.fromkeys(splits, "test")
        if splits and all(splits.values()):
            return [splits.get(value, "") for value in values]
        is_meant = any(splits.values()) and not _SPLIT_NAMES.isdisjoint(words_in(name))
        is_named = name.lower() in _SPLIT_NAMES and len(values) > 1
        if (is_meant or is_named) and self.choices.needs_labels:
            unknown = listing([value for value, split in splits.items() if not split])
            raise DataError(
                f"Cannot tell which split is meant by {unknown} in the column {name}. Write "
                "train, val, test or unused there; or rename the column, to have it ignored."
            )
        return None

    def _is_question(self, name: str) -> bool:
        """Among one-hot columns, train is a class; and valid alone may mean a sound picture."""
        if "is" in (words := words_in(name)):
            return True
        return words != ("valid",) and sum(map(_is_binary, self.cells.values())) == 1

    @cached_property
    def _binary(self) -> list[str]:
        return [name for name in self._free() if _is_binary(self.cells[name])]

    @cached_property
    def _own_one_hot(self) -> Found:
        return (
            self._one_hot(self._binary, must=False) if self._binary[1:] and self.has_header else {}
        )

    def _free(self) -> list[str]:
        taken = self._find(self.choices.group_column), self.splits and self.splits[0]
        return [name for name in self.cells if name not in taken]

    def _find(self, wanted: str | None) -> str | None:
        matches = [name for name in self.cells if wanted and name.lower() == wanted.lower()]
        return wanted if wanted in matches else next(iter(matches), None)

    def _one_hot(self, names: list[str], must: bool) -> Found:
        hot = np.stack([_as_truth(self.cells[name]) for name in names], axis=1)
        if (hot.sum(1) == 1).all():
            return {",".join(names): np.array(names)[hot.argmax(1)]}
        if must:
            row = self.row_numbers[(hot.sum(1) != 1).argmax()]
            raise DataError(f"Row {row} needs a 1 in just one of the columns {listing(names)}.")
        return {}


def require_columns(choices: Choices, known: list[str]) -> None:
    """Refuse a flag that names none of the `known` columns."""
    lowered = {name.lower() for name in known}
    for flag in filter(choices.insists_on, ("label_column", "group_column")):
        wanted = getattr(choices, flag)
        several = {name.strip() for name in wanted.lower().split(",")}
        if wanted.lower() not in lowered and not several <= lowered:
            others = f" There are {listing(known, 30)}." if known else " No table lists the images."
            hint = did_you_mean(wanted, known) or others
            raise DataError(f"There is no column {wanted!r} for --{flag}.{hint}")


def label_rank(name: str) -> int | None:
    """How surely the name is that of a column of labels: 0 is the surest."""
    return next((n for n, own in enumerate(_LABEL_NAMES) if re.fullmatch(own, name.lower())), None)


def _is_categorical(cells: np.ndarray, most: float) -> bool:
    values = {*cells.tolist()} - {""}
    has_fractions = any(is_number(value) and not value.lstrip("-").isdecimal() for value in values)
    return 1 < len(values) <= most and not has_fractions


def _is_binary(cells: np.ndarray) -> bool:
    values = {*cells.tolist()}
    return len(values) <= 6 and {_clean(x).lower() for x in values} <= {"0", "1", "true", "false"}


def _as_truth(cells: np.ndarray) -> np.ndarray:
    return np.isin(np.char.lower(_cleaned(cells)), ("1", "true"))


def _distinct(found: Found) -> Found:
    """Of columns that make the same classes, only one: with names rather than numbers."""
    kept: Found = {}
    for name in sorted(found, key=lambda name: all(map(is_number, found[name][:20]))):
        if not any(is_same_partition(found[name], other) for other in kept.values()):
            kept[name] = found[name]
    return {name: cells for name, cells in found.items() if name in kept}


def _cleaned(cells: np.ndarray) -> np.ndarray:
    texts = {cell: _clean(cell) for cell in {*cells.tolist()}}
    return np.array([texts[cell] for cell in cells.tolist()], str)


def _clean(cell: str) -> str:
    text = " ".join(cell.split())
    if _MISSING.fullmatch(text):
        return ""
    # Spreadsheets and NumPy write 5 as 5.0 or 5e+00. Digits alone stay, as in 007.
    if is_number(text) and not (text.isascii() and text.isdecimal()):
        number = float(text.replace(",", "."))
        return str(int(number)) if number.is_integer() else text
    return text
