"""`predict --sort_into`: copies of pictures, in a folder for each answer."""

import hashlib
import itertools
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxcnn.files import naming

_APART = "unsure", "unfamiliar"
# What some system refuses in a folder's name, or takes for a path, a device or a hidden folder.
_UNSAFE = re.compile(
    r'[<>:"/\\|?*\0-\x1f]|^\.|[. ]$|(?i:(?<=^(con|prn|aux|nul))$|(?<=^(com|lpt)\d)$)'
)


def copy_into(
    folder: Path, files: Sequence, answers: Sequence[dict], classes: Sequence[str]
) -> str:
    """Overwrites nothing. Gives a sentence about what it did."""
    names, counts = _folder_names(classes), Counter[str]()
    taken: dict[Path, dict[bytes, int]] = defaultdict(dict)
    for file, answer in zip(files, answers):
        name = names.get(answer["label"], answer["label"])
        is_blank = not answer["confidence"]
        name = "unfamiliar" if answer["unfamiliar"] and not is_blank else name
        with naming(folder / name):
            (folder / name).mkdir(parents=True, exist_ok=True)
            path = folder / name / _UNSAFE.sub("_", file.name)
            _copy(file, path, taken[path])
        counts[name] += 1
    tally = ", ".join(f"{count:,} in {name}" for name, count in counts.most_common(12))
    return f"Sorted {len(answers):,} pictures into {folder}: {tally}{', ...' * (len(counts) > 12)}."


def _folder_names(classes: Sequence[str]) -> dict[str, str]:
    """A different one for each class, even where upper and lower case are the same."""
    names, taken = {}, {*_APART}
    for label in classes:
        safe = _UNSAFE.sub("_", label[:60]) or "_"
        names[label] = next(own for own in _numbered(safe) if own.casefold() not in taken)
        taken.add(names[label].casefold())
    return names


def _copy(file: Any, wanted: Path, taken: dict[bytes, int]) -> None:
    """Under the first free number, unless the same picture is there already.

    `taken` has the hashes of the files with that name so far, so that each is read only once.
    """
    with file.open() as source:
        digest = hashlib.sha256(content := source.read()).digest()
    first = next(reversed(taken.values()), 0) + 1
    for number, stem in enumerate(_numbered(wanted.stem, first), first):
        if digest in taken:
            return
        path = wanted.with_stem(stem)
        try:
            with path.open("xb") as target:
                target.write(content)
        except FileExistsError:
            if path.is_file():
                taken.setdefault(hashlib.sha256(path.read_bytes()).digest(), number)
            continue
        except OSError:
            path.unlink(missing_ok=True)
            raise
        taken[digest] = number
        if file.content is None:  # Keep the picture's date.
            shutil.copystat(str(file), path)


def _numbered(name: str, first: int = 1) -> Iterator[str]:
    return (name + f"-{number}" * (number > 1) for number in itertools.count(first))
