"""The training loop."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from math import ceil, inf, prod
from typing import Any

import jax
import numpy as np
import optax

from jaxcnn.data.dataset import Dataset, listing
from jaxcnn.errors import DivergenceError, Error, ModelError
from jaxcnn.layers import Layer
from jaxcnn.model.core import Tree
from jaxcnn.model.shapes import summarize
from jaxcnn.ops.losses import LOSSES
from jaxcnn.training.augment import Augment
from jaxcnn.training.batches import Batches, count_steps
from jaxcnn.training.placement import for_training, to_default_device
from jaxcnn.training.run import Metrics, Run, flag_lines
from jaxcnn.training.step import Carry, Program
from jaxcnn.training.trainer import Trainer, canonical

Rules = dict[str, tuple[Callable[[Any], object], str]]
FIT_RULES: Rules = {
    "epochs": (lambda value: 0 < value < inf, "above 0"),
    "batch_size": (lambda value: isinstance(value, int | np.integer) and value > 0, "1 or more"),
    "seed": (
        lambda value: isinstance(value, int | np.integer) and 0 <= value < 2**32,
        "0 to 2³² − 1",
    ),
    "loss": (LOSSES.__contains__, " or ".join(LOSSES)),
    "label_smoothing": (lambda value: 0 <= value < 1, "from 0 to below 1"),
    "average": (lambda value: 0 <= value < 1, "from 0 to below 1"),
    "dtype": (("float32", "bfloat16").__contains__, "float32 or bfloat16"),
}
MOST_PARAMETERS = 500_000_000
_RECORDS = 200  # in a run's history, at most


@dataclass(frozen=True)
class Progress:
    """What a callback is told. Loss and accuracy are means over the steps since its last call."""

    step: int
    steps: int
    epoch: float
    loss: float
    accuracy: float
    run: Run  # as it is now


def fit(
    model: Layer,
    data: Dataset,
    optimizer: optax.GradientTransformation,
    *,
    epochs: float = 1,
    batch_size: int = 100,
    seed: int = 0,
    loss: str = "cross_entropy",
    label_smoothing: float = 0.0,
    shuffle: bool = True,
    augment: Augment = Augment(),  # noqa: B008
    average: float = 0.0,
    tta: bool = False,
    dtype: str = "float32",
    params: Tree | None = None,
    tuned: bool | None = None,
    callback: Callable[[Progress], Any] | None = None,
) -> Run:
    """Train `model` on `data.train`, printing nothing.

    `average` is the decay of a moving average of the weights, which then is the result. `tta`
    makes predictions average over shifts and mirrors, as far as `augment` has them. `dtype` is
    what the layers compute in; weights stay float32. `params` replaces the first weights.
    `callback` is told the progress every second or so, and at the end of each of up to 100 epochs.

    >>> import jaxcnn as jc
    >>> data = jc.load_data("digits5x5")
    >>> run = fit(jc.Dense(5), data, optax.adam(0.1), epochs=30)
    >>> jc.evaluate(run, data.test).accuracy
    1.0
    """
    settings = {
        "epochs": epochs, "batch_size": batch_size, "seed": seed, "shuffle": shuffle, "loss": loss,
        "label_smoothing": label_smoothing, "average": average, "tta": tta, "dtype": dtype,
    }  # fmt: skip
    check(settings, FIT_RULES)
    if not isinstance(optimizer, optax.GradientTransformation):
        raise Error(f"fit takes an optimiser such as optax.adam(1e-3), not {optimizer!r}.")
    check_outputs(model, data)

    # Slicing checks the labels again, which may have been changed in place.
    batches = Batches(data.train[:], min(int(batch_size), len(data.train)), seed, shuffle)
    steps = count_steps(len(data.train), batches.size, epochs)
    placement = for_training(model, data.shape, batches.size)
    program = Program(
        model, canonical(optimizer, model, data.shape), loss, label_smoothing, augment, average,
        dtype, placement.on_cpu if tuned is None else tuned, placement.pieces,
    )  # fmt: skip
    trainer = Trainer(program, placement, batches)
    flags = flag_lines({**data.flags(), "model": model, **settings, **asdict(augment)})
    run = Run(
        model, {}, {}, data.classes, data.shape, loss, (augment if tta else Augment()).views(),
        flags=("# The optimiser was given in Python; add its flags to repeat the run.", *flags),
    )  # fmt: skip

    def with_weights(params: Tree, state: Tree) -> Run:
        params, state = to_default_device((params, state))
        return replace(run, params=params, state=state, seconds=time.perf_counter() - start)

    def calls(carry: Carry) -> Iterator[tuple[int, int, Carry, jax.Array]]:
        period = batches.per_epoch * ceil(epochs / 100) if callback else steps
        for first, count, stack in batches.stacks(steps, period, placement.capacity):
            carry, scores = trainer.advance(carry, first, count, stack)
            yield first, count, carry, scores

    carry = trainer.start(params)
    start, scores = time.perf_counter(), []
    for first, count, carry, latest in _one_ahead(calls(carry)):  # noqa: B020
        scores.append(np.array(latest)[:count])
        if not (finite := np.isfinite(scores[-1][:, 0])).all():
            raise _diverged(first + int(finite.argmin()) + 1, steps)
        if callback is not None:
            now = _metrics(scores[-1], first + count, batches.per_epoch)
            callback(
                Progress(**vars(now), steps=steps, run=with_weights(carry.params, carry.state))
            )

    run = with_weights(*trainer.finish(carry, steps))
    if not all(np.isfinite(np.asarray(leaf)).all() for leaf in jax.tree.leaves(run.params)):
        raise _diverged(steps, steps)
    parts = np.array_split(np.concatenate(scores), min(steps, _RECORDS))
    ends = itertools.accumulate(map(len, parts))
    history = (_metrics(part, end, batches.per_epoch) for part, end in zip(parts, ends))
    return replace(run, history=tuple(history))


def check(settings: dict[str, Any], rules: Rules) -> None:
    for name, (holds, expected) in rules.items():
        if not holds(settings[name]):
            raise Error(f"{name} must be {expected}, not {settings[name]!r}.")


def check_outputs(model: Layer, data: Dataset) -> None:
    """Refuse a model that does not give one output for each class, or is empty or huge."""
    rows, count = summarize(model, data.shape), len(data.classes)
    last = rows[-1]
    if not last.output_shape[-1] == prod(last.output_shape) == count:
        raise ModelError(
            f"The last layer, {last.node.name}, gives shape {last.output_shape}, but the data has "
            f"{count} classes ({listing(data.classes)}). End the model with Dense({count})."
        )
    parameters = sum(row.parameters for row in rows)
    if not 0 < parameters <= MOST_PARAMETERS:
        raise ModelError(
            f"The model has {parameters:,} parameters, but training takes 1 to "
            f"{MOST_PARAMETERS:,}. `jaxcnn summary` shows each layer's."
        )


def _metrics(scores: np.ndarray, step: int, per_epoch: int) -> Metrics:
    return Metrics(step, step / per_epoch, *scores.mean(axis=0, dtype=float).tolist())


def _one_ahead(items: Iterable) -> Iterator:
    """Yield each item once the next has been started, so that the device never waits for us."""
    for item, _ in itertools.pairwise(itertools.chain(items, [None])):
        yield item


def _diverged(step: int, steps: int) -> DivergenceError:
    return DivergenceError(
        f"The loss stopped being finite at step {step} of {steps}. Try a learning rate ten times "
        "smaller, a warm-up, or BatchNorm() after the convolutions."
    )
