"""What is known of each picture so far, and how tables, folders and file names add to it."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from jaxcnn.data.files import File
from jaxcnn.data.labels import class_key, is_same_partition, listing
from jaxcnn.data.layout.file_names import (
    class_starts,
    look_like_classes,
    name_split,
    possible_starts,
)
from jaxcnn.data.table import is_number
from jaxcnn.errors import DataError

FOLDERS, NAMES = "folder names", "the start of file names"


@dataclass(slots=True)
class Row:
    file: File
    name: str  # its whole path
    folder_label: str  # what its path says
    folder_split: str
    label: str = ""
    label_source: str = ""  # as a phrase
    listed_splits: dict[str, str] = field(
        default_factory=dict
    )  # by tables or names, with such a phrase
    group: str = ""

    @property
    def splits(self) -> Collection[str]:
        return self.listed_splits or (self.folder_split,)

    @property
    def split(self) -> str:
        return next(iter(self.splits))


def folder_classes(rows: list[Row]) -> set[str]:
    return {row.folder_label for row in rows} - {""}


def label_from_table(rows: list[Row], labels: np.ndarray, source: str) -> None:
    for row, label in zip(rows, labels.tolist()):
        if label and row.label and class_key(label) != class_key(row.label):
            raise DataError(
                f"{row.file.path} is both {row.label} and {label}, but multi-label data is not "
                "supported; keep one row for each picture."
                if row.label_source == source
                else f"{row.file.path} is {row.label} by {row.label_source}, but {label} by "
                f"{source}. Pass the table to use as --labels."
            )
        if label:
            row.label, row.label_source = label, source


def label_from_paths(rows: list[Row], way: str | None) -> None:
    """Where no table has labels: by folders, or by names if the folders make no two classes."""
    main = [row for row in rows if row.split == "train"] or [row for row in rows if not row.split]
    main = main or rows
    may_be_names = way == "names" or (way is None and len(folder_classes(main)) < 2)
    starts = class_starts([row.file for row in main]) if may_be_names else []
    if way == "names" or look_like_classes(starts):
        for row, start in zip(main, starts):
            row.label, row.label_source = start, NAMES
            if not row.split and (split := name_split(row.file)):
                row.listed_splits[split] = "file names"
    else:
        for row in rows:
            row.label, row.label_source = row.folder_label, FOLDERS


def label_rest_from_folders(rows: list[Row], is_named: bool) -> None:
    """Where tables label only some pictures, class folders may label the others.

    Args:
        rows: Of all the pictures.
        is_named: Whether the user has named the table. Then it is complete for its splits.
    """
    listed = [row for row in rows if row.label]
    both = [row for row in listed if row.folder_label]
    both = both if len(folder_classes(both)) > 1 else []  # One folder shows nothing.
    pairs = [(row.folder_label, row.label) for row in both]
    agree = bool(pairs) and is_same_partition(*zip(*pairs))
    to_table = dict(pairs) if agree else {}
    to_folder = {label: folder for folder, label in to_table.items()}
    are_codes = all(label in to_folder and is_number(label) for label in {x.label for x in listed})
    if are_codes and not is_named and not all(map(is_number, to_table)):
        for row in listed:  # The folders' names say more than the table's numbers for them.
            row.label = to_folder[row.label]
        to_table = {}

    rest = [row for row in rows if row.folder_label and not row.label]
    covered = {row.split for row in listed}
    if is_named and not covered <= {"val", "test"}:
        rest = [row for row in rest if row.split not in {"", *covered}]
    names = {class_key(to_table.get(name, name)) for name in folder_classes(rest)}
    matches = sum(class_key(folder) == class_key(label) for folder, label in pairs)
    are_classes = agree or matches >= 0.8 * len(pairs)
    if are_classes and (names & _classes(listed) or (len(names) > 1 and not both)):
        for row in rest:
            row.label, row.label_source = to_table.get(row.folder_label, row.folder_label), FOLDERS
    elif len(names) > 1 and len(rest) > len(listed) and not is_named:
        raise DataError(
            f"The classes could be the folders {listing(sorted(folder_classes(rest)), 4)} (pass "
            f"--labels=folders), or {listed[0].label_source}, which has only {len(listed):,} of "
            "the pictures (pass that table as --labels)."
        )


def label_other_splits_from_names(rows: list[Row]) -> None:
    """A split with no labels yet gets them if all its file names start with a known class."""
    classes, unlabelled = _classes(rows), defaultdict(list)
    trusts_numbers = any(row.label_source == NAMES for row in rows)

    def is_class(start: str) -> bool:
        return class_key(start) in classes and (trusts_numbers or not start.isdecimal())

    for row in rows:
        if row.split and not row.label:
            unlabelled[row.split].append(row)
    for own in unlabelled.values():
        starts = [next(filter(is_class, possible_starts(row.file)), "") for row in own]
        for row, start in zip(own, starts if all(starts) else []):
            row.label, row.label_source = start, NAMES


def _classes(rows: list[Row]) -> set[str]:
    return {class_key(name) for name in {row.label for row in rows} if name}
