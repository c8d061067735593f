"""The manifest of picture files.

Labels come from a table that names the pictures, else from folders, else from the start of file
names. Splits come from a column, else from the name of a table, else from that of a folder.
"""

import logging
import re
from collections import defaultdict

import numpy as np

from jaxcnn.data.columns import require_columns
from jaxcnn.data.files import PICTURES, File, reading
from jaxcnn.data.labels import class_key, listing
from jaxcnn.data.layout.extras import examples_among
from jaxcnn.data.layout.finder import Finder
from jaxcnn.data.layout.folders import read_folders, refuse_two_levels
from jaxcnn.data.layout.rows import (
    FOLDERS,
    Row,
    folder_classes,
    label_from_paths,
    label_from_table,
    label_other_splits_from_names,
    label_rest_from_folders,
)
from jaxcnn.data.layout.tables import PictureTable, read_picture_table
from jaxcnn.data.manifest import Choices, Manifest
from jaxcnn.data.table import TABLES
from jaxcnn.data.words import split_in
from jaxcnn.errors import DataError, did_you_mean_path
from jaxcnn.files import as_path

log = logging.getLogger(__name__)

KEYWORDS = ("folders", "subfolders", "names")  # what `labels` may be, other than a table


def read(files: list[File], choices: Choices) -> list[Manifest]:
    """One manifest, or none if the files are not pictures with labels."""
    is_one_table = len(files) == 1 and files[0].suffix in TABLES
    pictures, named = examples_among(files), files[0] if is_one_table else _named(files, choices)
    is_listed = not is_one_table or files[0].content is not None
    finder = Finder(pictures if is_listed else None, files[0].root)
    tables, errors = _read_tables([named] if named else _tables(files), finder, choices)
    tables = _one_fold([table for table in tables if named or not table.holds_answers])
    if errors and (named or not pictures):
        raise errors[0]
    if named and not tables and not is_one_table:
        raise DataError(f"None of the columns of {named} names its pictures.")
    if not pictures and not tables:
        return []

    by_path = {str(file): file for own in (*(x.pictures for x in tables), pictures) for file in own}
    places = read_folders(list(by_path.values()))
    if choices.labels == "folders" and len({place.classes[:1] for place in places} - {()}) < 2:
        places = read_folders(list(by_path.values()), all_are_classes=True)
    level = int(choices.labels == "subfolders")
    rows = [
        Row(file, name, "".join(place.classes[level : level + 1]), place.split)
        for (name, file), place in zip(by_path.items(), places)
    ]
    if tables:
        require_columns(choices, list({name: 0 for own in tables for name in own.columns.cells}))
    used = _apply_tables(tables, rows, choices, is_named=bool(named))
    if any(row.label for row in rows):
        label_rest_from_folders(rows, is_named=bool(named))
    elif choices.needs_labels:
        if choices.labels not in KEYWORDS:
            refuse_two_levels(places)
        if errors and len(folder_classes(rows)) < 2:
            raise errors[0]
        label_from_paths(rows, choices.labels if choices.labels in KEYWORDS else None)
    label_other_splits_from_names(rows)
    if not is_one_table and not any(row.label for row in rows):
        return []

    if not tables:
        require_columns(choices, [])
    for error in errors:
        log.warning(f"Left out {error}")
    rest = files if len(files) > len(pictures) else []
    others = [x.path for x in rest if x.suffix not in PICTURES and str(x) not in used]
    if others and not is_one_table:
        log.warning(f"Left out, as neither a picture nor a table of labels: {listing(others, 5)}.")
    return [_manifest(str(files[0]) if is_one_table else files[0].root, rows)]


def _named(files: list[File], choices: Choices) -> File | None:
    """The table that `labels` names: from the working folder, or else inside the source."""
    if choices.labels is None or choices.labels in KEYWORDS:
        return None
    path = as_path(choices.labels)
    if path.is_file():
        inside = (own for own in files if own.name == path.name and own.content is None)
        return next((own for own in inside if path.samefile(str(own))), File.at(path))
    if found := [own for own in files if f"/{own.path}".endswith(f"/{path.as_posix()}")]:
        return min(found, key=lambda file: len(file.parts))
    raise DataError(
        f"There is no table {path}.{did_you_mean_path(path, KEYWORDS)} "
        f"--labels takes a file, or one of {', '.join(KEYWORDS)}."
    )


def _tables(files: list[File]) -> list[File]:
    """A text file that is named after a picture describes only that one."""
    tables = [file for file in files if file.suffix in TABLES]
    has_text = any(file.suffix == "txt" for file in tables)
    stems = {file.stem for file in files if file.suffix in PICTURES} if has_text else set()
    return [file for file in tables if file.suffix != "txt" or (stems and file.stem not in stems)]


def _read_tables(
    files: list[File], finder: Finder, choices: Choices
) -> tuple[list[PictureTable], list[DataError]]:
    """The tables that list pictures, and what is wrong with others that may have been meant to."""
    tables, errors = [], []
    for file in files:
        try:
            with reading(file):
                if table := read_picture_table(file, finder, choices):
                    if not table.pictures:
                        table.require_pictures()
                    tables.append(table)
        except DataError as error:
            if file.suffix != "txt" or choices.labels:  # It may be a licence or a README.
                errors.append(error)
    return tables, errors


def _one_fold(tables: list[PictureTable]) -> list[PictureTable]:
    """Lists such as train1, test1, train2 and test2 may divide the same pictures anew."""
    folds = defaultdict(list)
    for table in tables:
        if split_in(table.file.name) and (numbers := re.findall(r"\d+", table.file.name)):
            folds[int(numbers[-1])].append(table)
    first, *others = (folds[number] for number in sorted(folds)) if folds else ([],)
    listed = {str(file) for table in first for file in table.pictures}
    repeats = {str(x.file) for fold in others for x in fold if str(x.pictures[0]) in listed}
    return [table for table in tables if str(table.file) not in repeats]


def _apply_tables(
    tables: list[PictureTable], rows: list[Row], choices: Choices, is_named: bool
) -> set[str]:
    """Note in the rows what the tables say. Returns the paths of those that say anything."""
    by_name = {row.name: row for row in rows} if tables else {}
    classes, used = {*map(class_key, folder_classes(rows))}, set()
    # Beside a table that surely has labels, other tables' columns are mere facts.
    may_guess = is_named or not any(table.columns.has_sure_labels for table in tables)
    for table in tables:
        own, found = [by_name[str(file)] for file in table.pictures], None
        with reading(table.file):
            (source, splits), groups = table.splits(), table.columns.groups()
            for index, row in enumerate(own):
                row.listed_splits |= {str(splits[index]): source} if splits[index] else {}
                row.group = row.group if groups is None else str(groups[index])
            if choices.needs_labels and choices.labels not in KEYWORDS:
                folders = [row.folder_label for row in own]
                found = table.labels(folders, classes, is_named, may_guess)
            if found or is_named:
                table.require_pictures()
            if found:
                splits = np.array([split or row.folder_split for row, split in zip(own, splits)])
                labels = table.columns.checked(found[1], splits)
                label_from_table(own, labels, f"{found[0]} of {table.file.path}")
        if found or groups is not None or (splits != "").any():
            used.add(str(table.file))
    return used


def _manifest(origin: str, rows: list[Row]) -> Manifest:
    labelled = [row for row in rows if row.label]
    label_sources = list({row.label_source: 0 for row in labelled})
    split_sources = list({text: 0 for row in labelled for text in row.listed_splits.values()})
    split_sources += [FOLDERS] * any(row.folder_split and not row.listed_splits for row in labelled)
    reading = f"labels from {listing(label_sources, 3)}"
    reading += f"; splits from {' and '.join(split_sources)}" if split_sources else ""
    # A picture that is listed for two splits gets two rows, and is later found to be a copy.
    splits = [split for row in rows for split in row.splits]
    rows = [row for row in rows for _ in row.splits]
    groups = [row.group for row in rows]
    return Manifest(
        origin,
        images=[row.file for row in rows],
        names=np.array([row.name for row in rows], object),
        labels=np.array([row.label for row in rows], str),
        splits=np.array(splits, str),
        groups=np.array(groups) if any(groups) else None,
        reading=reading,
    )
