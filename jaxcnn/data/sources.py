"""From a name or a path to the labelled examples of each split, before any is decoded."""

import logging
import os
import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxcnn.data import archives
from jaxcnn.data.columns import require_columns
from jaxcnn.data.download import DOWNLOADS, class_names, fetch
from jaxcnn.data.files import PICTURES, File, list_files
from jaxcnn.data.labels import class_key, listing
from jaxcnn.data.manifest import Choices, Manifest
from jaxcnn.data.readers import idx, read_manifests
from jaxcnn.data.words import NO_SPLIT
from jaxcnn.errors import DataError, FileError, did_you_mean_path
from jaxcnn.files import as_path

log = logging.getLogger(__name__)

Source = str | os.PathLike[str]
Examples = dict[str, list[Manifest]]  # by split: train, val, test and excluded
BUILT_IN = ("mnist-mini", "digits5x5")
NAMES = (*BUILT_IN, *DOWNLOADS)
_KINDS = (
    "Give a folder or an archive with a folder of pictures for each class or a table of their "
    f"labels; a CSV, .npz, .mat or HDF5 file; IDX or CIFAR-10 files; or one of {', '.join(NAMES)}."
)


def locate(source: Source) -> Path:
    if source in BUILT_IN:
        return Path(__file__).parent / "builtin" / f"{source}.npz"
    if isinstance(source, str) and source in DOWNLOADS:
        return fetch(source)
    if not os.path.lexists(path := as_path(source)) or not str(source):
        remedy = did_you_mean_path(path, NAMES) or f" {_KINDS}"
        raise DataError(f"{source}: There is no such data.{remedy}")
    return path


def canonical(source: Source) -> str:
    """As a run's flags name it, so that they work from any folder."""
    return str(source if source in NAMES else as_path(source).resolve())


def find_examples(source: Source, path: Path, choices: Choices) -> Examples:
    """The examples at `path`, which `locate` gave for the source. Says how they were found."""
    if path.is_file() and (name := idx.set_of(path.name)) is not None:
        beside = sorted(path.parent.iterdir())
        files = [File.at(other) for other in beside if idx.set_of(other.name) == name]
    else:
        files = list_files(path)
    found = read_manifests(files, choices)
    manifests = _with_one_spelling(_labelled(found, files))
    if choices.group_column and all(own.groups is None for own in manifests):
        require_columns(choices, [])
    if names := class_names(source):
        manifests = [replace(x, labels=np.array(names)[x.labels.astype(int)]) for x in manifests]
    if choices.ignores_splits:
        examples = {"train": manifests}
    else:
        examples = _without_shared_groups(_by_split(manifests))
    if source not in NAMES:
        counts = {split: sum(map(len, own)) for split, own in examples.items()}
        sizes = f" ({', '.join(f'{n:,} {split}' for split, n in counts.items())})"
        readings = "; ".join(list(dict.fromkeys(own.reading for own in manifests))[:3])
        log.info(f"Found {sum(counts.values()):,} examples{sizes * (len(counts) > 1)}: {readings}.")
    return examples


def _labelled(found: list[Manifest], files: list[File]) -> list[Manifest]:
    if not found:
        if not files:
            raise DataError(f"It is empty. {_KINDS}")
        if any(file.suffix in PICTURES for file in files):
            raise DataError(
                "Neither a table, nor the folders, nor the file names give the classes of its "
                "pictures. Make a folder of pictures for each class, or pass a CSV of file names "
                "and labels as --labels. If its folders are the classes, pass --labels=folders."
            )
        if packed := [file.name for file in files if archives.NAME.fullmatch(file.name)]:
            raise DataError(f"It holds archives ({listing(packed, 3)}). Unpack them, or give one.")
        some = listing([file.name for file in files], 3)
        raise DataError(f"It has no labelled images among {some}. {_KINDS}")
    masks = [(own.labels != "") & (own.splits != NO_SPLIT) for own in found]
    if not any(mask.any() for mask in masks):
        raise FileError(f"{found[0].origin}: It has no labels; `jaxcnn predict` reads such files.")
    if names := [name for own, mask in zip(found, masks) for name in own.names[~mask]]:
        log.warning(f"Left out, as unlabelled: {listing(names, 2)}.")
    return [own[mask] for own, mask in zip(found, masks) if mask.any()]


def _with_one_spelling(manifests: list[Manifest]) -> list[Manifest]:
    """Cat and cat are one class, under the commoner spelling; and 007 and 7, under the shorter."""
    spellings = defaultdict(list)
    counts = Counter(label for own in manifests for label in own.labels.tolist())
    for name in sorted(counts, key=lambda name: (len(name), -counts[name], name.swapcase())):
        spellings[class_key(name)].append(name)
    if not (several := [names for names in spellings.values() if names[1:]]):
        return manifests
    log.info(f"Taking as one class each: {listing([' and '.join(own) for own in several], 5)}.")
    usual = {name: names[0] for names in spellings.values() for name in names}
    return [
        replace(own, labels=np.array([usual[x] for x in own.labels.tolist()])) for own in manifests
    ]


def _by_split(manifests: list[Manifest]) -> Examples:
    """Examples of no split are trained on, unless they stand beside complete splits."""

    def having(*splits: str) -> list[Manifest]:
        masks = [np.isin(own.splits, splits) for own in manifests]
        return [own[mask] for own, mask in zip(manifests, masks) if mask.any()]

    examples = {split: having(split) for split in ("train", "val", "test")}
    if loose := having(""):
        classes = {label for own in examples["train"] for label in own.labels.tolist()}
        are_known = all({*own.labels.tolist()} <= classes for own in loose)
        if not classes or (are_known and not (examples["val"] or examples["test"])):
            examples["train"] = having("train", "")
        else:
            names = [name for own in loose for name in own.names]
            log.warning(f"Left out, as they are in no split: {listing(names, 2)}.")
    return {split: _parts_of_one(own) for split, own in examples.items() if own}


def _parts_of_one(manifests: list[Manifest]) -> list[Manifest]:
    """Files that are named alike but for a number, as batches are, belong together."""

    def kind(manifest: Manifest) -> tuple:
        name = re.sub(r"\d+", "", manifest.names[0].rpartition("/")[2])
        return name, np.shape(manifest.images)[1:]  # type: ignore[arg-type]

    first, *others = manifests  # Only arrays come in several manifests.
    by_name = {Path(first.origin).name: first}
    for other in others:
        twin = by_name.setdefault(Path(other.origin).name, other)
        is_copy = twin is not other and np.array_equal(twin.images, other.images)  # type: ignore[arg-type]
        if kind(other) != kind(first) or not (twin is other or is_copy):
            rival = first if twin is other else twin
            raise DataError(f"Both {rival.origin} and {other.origin} could be meant. Give one.")
    return list(by_name.values())


def _without_shared_groups(examples: Examples) -> Examples:
    """The source's own splits may cut through the groups that the user has named."""
    trained = [own.groups for own in examples.get("train", ()) if own.groups is not None]
    known = np.setdiff1d(np.concatenate([*trained, [""]]), "")
    excluded = []
    for split in ("val", "test") if trained else ():
        for place, own in enumerate(examples.get(split, ())):
            if own.groups is not None and (is_shared := np.isin(own.groups, known)).any():
                examples[split][place] = own[~is_shared]
                excluded.append(own[is_shared])
    if not excluded:
        return examples
    count = sum(map(len, excluded))
    log.warning(f"{count:,} held-out images share a group with training images, and are left out.")
    return examples | {"excluded": excluded}
