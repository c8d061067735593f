"""Progress of a download or a decoding, as a line on stderr for each quarter."""

import sys
import time


class Quarters:
    """Has the methods that pooch expects. It keeps quiet for the first `patience` seconds."""

    def __init__(self, title: str, unit: str, total: int = 0, patience: float = 0) -> None:
        self.title, self.unit, self.total, self.done, self.quarters = title, unit, total, 0, 0
        self.quiet_until = time.monotonic() + patience

    def update(self, count: int) -> None:
        self.done += count
        quarters = min(4, 4 * self.done // self.total) if self.total else 0
        if quarters > self.quarters and time.monotonic() >= self.quiet_until:
            self.quarters = quarters
            amount = f"{quarters / 4:.0%} of {self.total:,} {self.unit}"
            print(f"{self.title}: {amount}", file=sys.stderr)

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        pass
