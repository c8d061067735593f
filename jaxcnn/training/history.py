"""The metrics of any number of steps, added up into a bounded number of records."""

from typing import NamedTuple

import numpy as np

from jaxcnn.run.run import Metrics

_RECORDS = 200


class History(NamedTuple):
    ends: np.ndarray  # each record's last step, counted from 1
    sums: np.ndarray  # of its steps' losses and accuracies
    validation: np.ndarray  # the best accuracy that was measured during it, or NaN
    per_epoch: int  # steps

    @staticmethod
    def empty(steps: int, per_epoch: int) -> History:
        count = min(steps, _RECORDS)
        ends = np.arange(1, count + 1) * steps // count
        return History(ends, np.zeros((count, 2)), np.full(count, np.nan), per_epoch)

    def with_metrics(self, first: int, metrics: np.ndarray) -> History:
        sums = self.sums.copy()
        # One by one, so that the sums do not depend on where a run was interrupted.
        np.add.at(sums, self.ends.searchsorted(first + np.arange(len(metrics)), "right"), metrics)
        return self._replace(sums=sums)

    def with_validation(self, step: int, accuracy: float) -> History:
        validation = self.validation.copy()
        np.fmax.at(validation, self.ends.searchsorted(step), accuracy)
        return self._replace(validation=validation)

    def records(self, step: int) -> tuple[Metrics, ...]:
        """Up to `step`, at which the last may end early."""
        ends = np.minimum(self.ends, step)
        sizes = np.diff(ends, prepend=0)
        losses, accuracies = (self.sums.T / sizes.clip(1)).tolist()
        rows = zip(ends.tolist(), sizes, losses, accuracies, self.validation.tolist())
        return tuple(
            Metrics(end, end / self.per_epoch, loss, accuracy, None if np.isnan(seen) else seen)
            for end, size, loss, accuracy, seen in rows
            if size
        )
