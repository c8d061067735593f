"""`predict --sort_into`: copies of pictures, in a folder for each answer."""

import itertools
import re
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxcnn.files import naming

_APART = "unsure", "unfamiliar", "blank"
# What some system refuses in a folder's name, or takes for a path, a device or a hidden folder.
_UNSAFE = re.compile(
    r'[<>:"/\\|?*\0-\x1f]|^\.|[. ]$|(?i:(?<=^(con|prn|aux|nul))$|(?<=^(com|lpt)\d)$)'
)


def copy_into(
    folder: Path, files: Sequence, answers: Sequence[dict], classes: Sequence[str]
) -> str:
    """Overwrites nothing. Gives a sentence about what it did."""
    names, counts = _folder_names(classes), Counter[str]()
    for file, answer in zip(files, answers):
        name = names.get(answer["label"], answer["label"])
        name = "unfamiliar" if answer["unfamiliar"] and name != "blank" else name
        with naming(folder / name):
            (folder / name).mkdir(parents=True, exist_ok=True)
            _copy(file, folder / name)
        counts[name] += 1
    tally = ", ".join(f"{count:,} in {name}" for name, count in counts.most_common(12))
    return f"Sorted {len(answers):,} pictures into {folder}: {tally}{', ...' * (len(counts) > 12)}."


def _folder_names(classes: Sequence[str]) -> dict[str, str]:
    """A different one for each class, even where upper and lower case are the same."""
    names, taken = {}, {*_APART}
    for label in classes:
        safe = _UNSAFE.sub("_", label[:60]) or "_"
        names[label] = next(own for own in _numbered(safe, "") if own.casefold() not in taken)
        taken.add(names[label].casefold())
    return names


def _copy(file: Any, folder: Path) -> None:
    """Under the first free name, unless an earlier call has left the same picture there."""
    with file.open() as source:
        content, name = source.read(), Path(_UNSAFE.sub("_", file.name))
    for path in (folder / own for own in _numbered(name.stem, name.suffix)):
        try:
            with path.open("xb") as target:
                target.write(content)
        except FileExistsError:
            if path.is_file() and path.read_bytes() == content:
                return
            continue
        except OSError:
            path.unlink(missing_ok=True)
            raise
        if file.content is None:  # Keep the picture's date.
            shutil.copystat(str(file), path)
        return


def _numbered(stem: str, suffix: str) -> Any:
    return (f"{stem}{f'-{n}' * (n > 1)}{suffix}" for n in itertools.count(1))
