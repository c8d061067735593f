"""What a run remembers of its examples, so that it is never scored on those that it learned."""

from dataclasses import dataclass, field, replace

import numpy as np

from jaxcnn.data.duplicates.groups import find_groups
from jaxcnn.data.duplicates.search import close_pairs
from jaxcnn.data.split import Split


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    """Hashes of pictures, with no names. It covers the runs that this one continued from, too."""

    train: np.ndarray  # exact hashes
    perceptual: np.ndarray  # of the same pictures
    val: np.ndarray  # exact hashes of the pictures that were held out
    test: np.ndarray
    table: bytes = field(repr=False)  # the content of split.csv

    @staticmethod
    def of(train: Split, val: list[Split], test: list[Split], table: bytes) -> TrainingRecord:
        def exact(splits: list[Split]) -> np.ndarray:
            return np.concatenate([np.empty(0, np.uint64), *(x.hashes["exact"] for x in splits)])

        return TrainingRecord(
            exact([train]), train.hashes["positive"].copy(), exact(val), exact(test), table
        )

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if name != "table"}

    def after(self, earlier: TrainingRecord) -> TrainingRecord:
        """The record of a run that started from the weights of an `earlier` one."""
        is_new = ~np.isin(earlier.train, self.train)
        return replace(
            self,
            train=np.concatenate([self.train, earlier.train[is_new]]),
            perceptual=np.concatenate([self.perceptual, earlier.perceptual[is_new]]),
        )

    def was_trained_on(self, split: Split) -> np.ndarray:
        """A mask of the training pictures, their near copies and the rest of their groups.

        A picture that the run held out counts only if it is an exact copy, so that a source's own
        test split stays comparable with published figures.
        """
        exact = split.hashes["exact"]
        found = np.isin(exact, self.train)
        is_new = ~found & ~np.isin(exact, np.concatenate([self.val, self.test]))
        if not is_new.any():
            return found
        is_near, new = np.zeros(len(split), bool), np.flatnonzero(is_new)
        is_near[new[close_pairs(split.hashes[new], self.perceptual)[:, 0]]] = True
        if not (found | is_near).any():
            return found
        keys, _, alike = find_groups(split)
        found |= is_near & ~alike
        return found | (is_new & np.isin(keys, keys[found]))

    def was_validated_on(self, split: Split) -> np.ndarray:
        return np.isin(split.hashes["exact"], np.setdiff1d(self.val, self.test))
