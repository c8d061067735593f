"""Text for terminals and spreadsheets, in which users' names must stay mere text."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence

from jaxcnn.errors import printable

_FORMULA = re.compile(r"(?!-\d+$)(\s*[=+@-]|[\t\r])")


def format_csv(rows: Iterable[Iterable[str]]) -> bytes:
    """A cell that a spreadsheet would run as a formula gets an apostrophe before it."""
    text = io.StringIO()
    csv.writer(text).writerows([f"'{x}" if _FORMULA.match(x) else x for x in row] for row in rows)
    return text.getvalue().encode(errors="surrogateescape")


def format_json_lines(objects: Iterable[dict]) -> str:
    return "".join(f"{json.dumps(own, default=lambda array: array.tolist())}\n" for own in objects)


def format_table(rows: Sequence[Sequence[str]], alignment: str) -> str:
    """Plain aligned columns, never cut short; `alignment` has a < or > for each.

    >>> print(format_table([("layer", "size"), ("conv1", "80")], "<>"))
    layer  size
    conv1    80
    """
    rows = [[*map(printable, row)] for row in rows]
    styles = [f"{side}{max(map(len, column))}" for side, column in zip(alignment, zip(*rows))]
    return "\n".join("  ".join(map(format, row, styles)).rstrip() for row in rows)
