"""What the folders on a picture's path say: each is a split, a class, or a mere container."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from jaxcnn.data.files import File
from jaxcnn.data.labels import listing, natural_order
from jaxcnn.data.words import own_words, split_in, without_split, words_in
from jaxcnn.errors import DataError

Tree = dict[str, "Tree"]
_PART = re.compile(r"(.* )?(part|batch|fold|chunk|shard|subset|disk|vol|volume|archive)( [a-z])?")
_ALSO_CLASSES = ("train", "valid")  # as beside bus, and beside invalid


class Place(NamedTuple):
    split: str = ""
    classes: tuple[str, ...] = ()  # the folders that could name the class, the outermost first


def read_folders(pictures: list[File], all_are_classes: bool = False) -> list[Place]:
    """For each picture. With `all_are_classes`, a folder without subfolders is always a class."""
    tree: Tree = {}
    for folder in {file.parts[:-1] for file in pictures}:
        branch = tree
        for name in folder:
            branch = branch.setdefault(name, {})
    places = dict(_places(tree, (), Place(), all_are_classes))
    return [places[file.parts[:-1]] for file in pictures]


def refuse_two_levels(places: list[Place]) -> None:
    """Folders within class folders are fine, unless they look more like the classes themselves."""
    counts = Counter(place.classes[:2] for place in places if place.classes)
    pairs = [own for own in counts if len(own) == 2]
    outer, inner = {own[0] for own in counts}, {own[1] for own in pairs}
    hold_most = sum(counts[pair] for pair in pairs) >= 0.8 * counts.total()
    # The same names come again in each outer folder, or one outer folder has them all.
    stand_out = 2 * len(inner) <= len(pairs) + 1 or len({own[0] for own in pairs}) == 1
    if len(outer) > 1 and len(inner) > 1 and hold_most and stand_out:
        first, second = (listing(sorted(own, key=natural_order), 4) for own in (outer, inner))
        raise DataError(
            f"The classes could be the folders {first} (pass --labels=folders), or the folders "
            f"inside them, {second} (pass --labels=subfolders)."
        )


def _places(
    tree: Tree, path: tuple[str, ...], place: Place, all_are_classes: bool
) -> Iterator[tuple[tuple[str, ...], Place]]:
    yield path, place
    plain = {name for name in tree if not split_in(name) and not _is_container(name)}
    with_split = [name for name in tree if split_in(name)]
    have_classes = len({*map(own_words, with_split)}) > 1  # as train_cat and train_dog do
    for name, below in tree.items():
        is_forced = all_are_classes and not below and not place.classes
        if not is_forced and _is_split(name, tree, plain, with_split):
            own = place._replace(split=split_in(name))
            if have_classes and not below and own_words(name):
                own = own._replace(classes=(*place.classes, without_split(name)))
        elif not is_forced and _wraps(name, tree, plain, with_split, place):
            own = place
        else:
            own = place._replace(classes=(*place.classes, name.strip()))
        yield from _places(below, (*path, name), own, all_are_classes)


def _is_split(name: str, siblings: Tree, plain: set[str], with_split: list[str]) -> bool:
    """The `plain` siblings could be classes; those `with_split` have a word for a split."""
    if not (split := split_in(name)):
        return False
    rivals = [other for other in with_split if split_in(other) != split]
    if words := own_words(name):  # seg_train beside seg_test is one, but test_tube is not.
        wrappers = [other for other in plain if siblings[other]]
        is_paired = any(own_words(other) == words for other in rivals + wrappers)
        return is_paired or len(siblings) == 1 or bool(rivals and len(siblings[name]) > 1)
    if siblings[name] or _is_one_wrapper(plain, siblings):
        return True
    if name.strip().lower() in _ALSO_CLASSES:
        return len(plain) < (2 if rivals else 1)
    return len(plain) != 1 or bool(rivals) or split not in ("test", "val")  # control beside test


def _wraps(name: str, siblings: Tree, plain: set[str], with_split: list[str], place: Place) -> bool:
    below = siblings[name]
    if len(siblings) == 1:
        is_for_test_pictures = bool(place.split) and name.lower() == "unknown"
        return bool(below) or _is_container(name) or is_for_test_pictures
    # Numbered folders within numbered classes repeat their names by chance.
    is_nested_copy = not name.isdecimal() and sum(x in siblings and x != name for x in below) > 1
    is_lone = _is_one_wrapper(plain, siblings) and (with_split or len(siblings[min(plain)]) > 1)
    has_no_classes = not plain or bool(is_lone)
    return is_nested_copy or (has_no_classes and (name in plain or _is_container(name)))


def _is_one_wrapper(plain: set[str], siblings: Tree) -> bool:
    """As flowers/, with the classes in it, beside test/."""
    return len(plain) == 1 and bool(siblings[min(plain)])


def _is_container(name: str) -> bool:
    """Such as images, part_1 or batch B."""
    words = words_in(name)
    is_part = _PART.fullmatch(" ".join(words)) and (len(words[-1]) == 1 or re.search(r"\d", name))
    return bool(words and not own_words(name) and not split_in(name)) or bool(is_part)
