"""Progress of a long job, as lines on stderr."""

import sys
import time

_SECONDS = 5  # between lines


class Progress:
    """Has the methods that pooch expects. It keeps quiet for the first `patience` seconds."""

    def __init__(self, title: str, total: int, unit: str, patience: float = 0) -> None:
        self.title, self.total, self.unit, self.done = title, total, unit, 0
        self.due, self.has_spoken = time.monotonic() + patience, False

    def update(self, count: int) -> None:
        was_open, self.done = self.done < self.total, self.done + count
        has_ended = was_open and self.done >= self.total
        if time.monotonic() >= self.due or (has_ended and self.has_spoken):
            self.due, self.has_spoken = time.monotonic() + _SECONDS, True
            amount = f"{self.done:,}"
            if self.total:
                amount = f"{min(100, 100 * self.done // self.total)}% of {self.total:,}"
            print(f"{self.title}: {amount} {self.unit}", file=sys.stderr)

    def reset(self) -> None:
        """pooch calls this at the end, and then counts the whole file again."""

    def close(self) -> None:
        pass


def duration(seconds: float) -> str:
    """An estimate in round figures.

    >>> duration(0.2), duration(7.4), duration(43), duration(155), duration(400)
    ('1 s', '7 s', '45 s', '2.5 min', '7 min')
    """
    if seconds > 100:
        return f"{round(seconds / 30) / 2 if seconds < 300 else round(seconds / 60):g} min"
    return f"{max(1, round(seconds)) if seconds < 20 else 5 * round(seconds / 5)} s"
