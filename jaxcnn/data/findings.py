"""What an audit finds: likely wrong labels, duplicates and outliers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxcnn.data.duplicates.groups import find_groups
from jaxcnn.data.split import Split

_DOUBTFUL_ODDS = 2  # A label is listed if another class is this many times as likely.
_FAR = 4  # An outlier is this many times as far from the median as the ninth decile is.
# A wrong label scores from 2/3 to 1, and an outlier from 0.3 to 0.6. These rank among them.
_CONFLICT, _LEAK, _REPEAT = 0.9, 0.65, 0.1


@dataclass(frozen=True)
class Finding:
    input: str  # the example's path, or its row
    problem: str  # label, duplicate or outlier
    score: float  # from 0 to 1; the worse, the higher
    label: str
    split: str
    remark: str
    position: int  # in `Audit.examples`
    suggestion: str | None = None  # for a label: the likelier class
    twin: str | None = None  # for a duplicate: the other example
    twin_position: int | None = None


class Audit(list[Finding]):
    """The findings, worst first. It also has all the `examples`, with their `splits`."""

    def __init__(
        self, findings: Sequence[Finding], examples: Split, splits: np.ndarray, source: str
    ) -> None:
        super().__init__(sorted(findings, key=lambda finding: -finding.score))
        self.examples, self.splits, self.source = examples, splits, source

    @property
    def summary(self) -> str:
        counts = Counter(finding.problem for finding in self)
        words = {"label": "doubtful label", "duplicate": "duplicate", "outlier": "outlier"}
        a, b, c = (
            f"{counts[x] or 'no'} {word}{'s' * (counts[x] != 1)}" for x, word in words.items()
        )
        return f"Among {len(self.examples):,} images there are {a}, {b} and {c}."


def doubted(log_probabilities: np.ndarray, labels: np.ndarray, odds: float) -> np.ndarray:
    """A mask of the examples for which another class has these odds against their label."""
    own = log_probabilities[np.arange(len(labels)), labels]
    return np.asarray(log_probabilities.max(1) - own > np.log(odds))


def conflicting_copies(examples: Split) -> int:
    """How many examples have an exact copy with another label. That is quick to tell."""
    order = np.lexsort((examples.labels, exact := examples.hashes["exact"]))
    hashes, labels = exact[order], examples.labels[order]
    return int(
        np.isin(exact, hashes[1:][(hashes[1:] == hashes[:-1]) & (np.diff(labels) > 0)]).sum()
    )


def find_problems(
    examples: Split, splits: np.ndarray, log_probabilities: np.ndarray, strangeness: np.ndarray
) -> Iterator[Finding]:
    """The last two arguments are each example's, from a model that was not fitted to it."""
    names, labels, classes = examples.names, examples.labels, examples.classes

    def finding(row: Any, problem: str, score: float, remark: str, **more: Any) -> Finding:
        known = classes[labels[row]], str(splits[row])
        return Finding(
            names[row], problem, round(float(score), 4), *known, remark, int(row), **more
        )

    own = log_probabilities[np.arange(len(labels)), labels]
    for row in np.flatnonzero(doubted(log_probabilities, labels, _DOUBTFUL_ODDS)):
        suggestion = classes[best := log_probabilities[row].argmax()]
        score = 1 / (1 + np.exp(own[row] - log_probabilities[row, best]))
        yield finding(row, "label", score, f"looks like {suggestion}", suggestion=suggestion)

    for rows in _copies(examples):
        # The one to keep is the likeliest to have the right label, and otherwise a training image.
        is_believed = own[rows] >= log_probabilities[rows].max(1)
        twin, *others = rows[np.lexsort((splits[rows] != "train", ~is_believed))]
        for row in others:
            score, remark = _REPEAT, f"a copy of {names[twin]}"
            if labels[row] != labels[twin]:
                score, remark = _CONFLICT, f"{remark}, which is labelled {classes[labels[twin]]}"
            elif splits[row] != splits[twin]:
                score, remark = _LEAK, f"{remark}, which is in the split {splits[twin]}"
            yield finding(
                row, "duplicate", score, remark, twin=names[twin], twin_position=int(twin)
            )

    usual, high = np.quantile(strangeness, [0.5, 0.9])
    distance = (strangeness - usual) / (high - usual + 1e-9)
    for row in np.flatnonzero(distance > _FAR):
        yield finding(row, "outlier", 0.6 - 0.3 * _FAR / distance[row], "unlike the other images")


def _copies(examples: Split) -> Iterator[np.ndarray]:
    """Each set of exact or near copies. A patient's different pictures are none."""
    keys = examples.keys
    if keys is None or examples.groups is not None:
        keys = find_groups(replace(examples, groups=None)).keys
    order = keys.argsort(kind="stable")
    _, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
    return (order[start : start + count] for start, count in zip(starts, counts) if count > 1)
