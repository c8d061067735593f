"""Text in columns."""

from collections.abc import Sequence


def format_table(rows: Sequence[Sequence[str]], alignment: str) -> str:
    """Plain aligned columns, never cut short; `alignment` has a < or > for each.

    >>> print(format_table([("layer", "size"), ("conv1", "80")], "<>"))
    layer  size
    conv1    80
    """
    styles = [f"{side}{max(map(len, column))}" for side, column in zip(alignment, zip(*rows))]
    return "\n".join("  ".join(map(format, row, styles)).rstrip() for row in rows)
