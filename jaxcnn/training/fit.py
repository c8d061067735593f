"""The training loop."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from math import prod
from typing import Any

import jax
import numpy as np
import optax

from jaxcnn.data.dataset import Dataset, listing
from jaxcnn.errors import DivergenceError, Error, ModelError
from jaxcnn.layers import BatchNorm, Layer
from jaxcnn.layers.normalization import InputLayer
from jaxcnn.model.core import Tree, check_fit
from jaxcnn.model.graph import all_nodes, to_graph
from jaxcnn.model.shapes import summarize
from jaxcnn.ops.losses import LOSSES
from jaxcnn.training.augment import Augment
from jaxcnn.training.batches import Batches, count_steps
from jaxcnn.training.compiled import canonical, compiled_steps, first_carry
from jaxcnn.training.placement import Workload, place, to_default_device
from jaxcnn.training.run import Metrics, Run, flag_lines
from jaxcnn.training.step import Batch, Carry, Program

DTYPES = ("float32", "bfloat16")
_RECORDS = 20  # The history has about this many, or more if the run is long.
_STACK_BYTES = 4_000_000
_CPU_STACK_WORK = 8_000_000_000  # under a second, so that Ctrl-C and progress are prompt


@dataclass(frozen=True)
class Progress:
    """What a callback is told: the run so far, its latest metrics, and the steps it will take."""

    run: Run
    metrics: Metrics
    steps: int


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
    `callback` is called some twenty times, or about twice a second if that is more often.

    >>> import jaxcnn as jc
    >>> data = jc.load_data("digits5x5")
    >>> run = fit(jc.Dense(5), data, optax.adam(0.1), epochs=30)
    >>> jc.evaluate(run, data.test).accuracy
    1.0
    """
    settings = {
        "epochs": epochs, "batch_size": batch_size, "seed": seed, "loss": loss,
        "label_smoothing": label_smoothing, "shuffle": shuffle, "average": average, "tta": tta,
        "dtype": dtype,
    }  # fmt: skip
    check_settings(settings)
    if not isinstance(optimizer, optax.GradientTransformation):
        raise Error(f"fit takes an optimiser such as optax.adam(1e-3), not {optimizer!r}.")
    data = replace(data, train=data.train[:])  # checks labels that were changed in place
    check_outputs(model, data)

    batches = Batches(data.train, min(int(batch_size), len(data.train)), seed, shuffle)
    steps = count_steps(len(data.train), batches.size, epochs)
    load = Workload.of(model, data.shape)
    placement = place(load, batches.size, train=True)
    program = Program(
        model, canonical(optimizer, model, data.shape), loss, label_smoothing, augment, average,
        dtype, placement.on_cpu if tuned is None else tuned, placement.pieces,
    )  # fmt: skip
    capacity = min(4096, _STACK_BYTES // (batches.size * prod(data.shape)))
    if placement.on_cpu:
        capacity = min(capacity, _CPU_STACK_WORK // (batches.size * load.work))
    capacity = max(capacity, 1)

    key = jax.random.key(seed)
    carry = first_carry(program, data.shape, key, params)
    check_fit(model, carry.params, carry.state, data.shape)
    carry = carry._replace(state=carry.state | _measured_state(model, data))
    carry, key_data = placement.replicate((jax.device_get(carry), jax.random.key_data(key)))
    take_steps = compiled_steps(program, placement)

    def advance(carry: Carry, first: int, count: int, stack: Batch) -> tuple[Carry, jax.Array]:
        stack = placement.share(stack, axis=1)
        return take_steps(carry, stack, np.int32(first), np.int32(count), key_data)

    def in_turn(carry: Carry) -> Iterator[tuple[int, int, Carry, jax.Array]]:
        count = min(capacity, -(-steps // _RECORDS))
        for first, taken, stack in batches.stacks(steps, count, capacity):
            carry, scores = advance(carry, first, taken, stack)
            yield first, taken, carry, scores

    flags = flag_lines({"model": model, "data": data.source, **settings, **asdict(augment)})
    run = Run(
        model, {}, {}, data.classes, data.shape, loss, (augment if tta else Augment()).views(),
        flags=("# The optimiser was given in Python; add its flags to repeat the run.", *flags),
    )  # fmt: skip
    history: list[Metrics] = []

    def run_at(carry: Carry) -> Run:
        params, state = to_default_device((carry.params, carry.state))
        return replace(run, params=params, state=state, history=tuple(history))

    # No steps: this compiles, so that the clock need not count that.
    advance(carry, 0, 0, next(batches.stacks(1, 1, capacity))[2])
    start = time.perf_counter()
    for first, taken, carry, scores in _one_ahead(in_turn(carry)):  # noqa: B020
        losses, accuracies = np.asarray(scores)[:taken].T
        if not np.isfinite(losses).all():
            raise _diverged(first + int(np.isfinite(losses).argmin()) + 1, steps)
        step, seconds = first + taken, time.perf_counter() - start
        means = float(losses.mean(dtype=float)), float(accuracies.mean(dtype=float))
        history.append(Metrics(step, step / batches.per_epoch, *means, seconds))
        if callback is not None:
            callback(Progress(run_at(carry), history[-1], steps))

    if carry.average is not None:
        carry = carry._replace(params=carry.average)
    run = run_at(_with_final_statistics(model, carry, advance, batches, capacity))
    if not all(np.isfinite(np.asarray(leaf)).all() for leaf in jax.tree.leaves(run.params)):
        raise _diverged(steps, steps)
    return run


def check_settings(settings: dict[str, Any]) -> None:
    """Refuse values of `fit`'s keywords that make no sense."""
    whole = lambda value: isinstance(value, int | np.integer)  # noqa: E731
    rules: dict[str, tuple[Callable[[Any], bool], str]] = {
        "epochs": (lambda value: 0 < value < np.inf, "above 0"),
        "batch_size": (lambda value: whole(value) and value >= 1, "a whole number from 1 up"),
        "seed": (lambda value: whole(value) and 0 <= value < 2**32, "from 0 to 4294967295"),
        "loss": (lambda value: value in LOSSES, " or ".join(LOSSES)),
        "label_smoothing": (lambda value: 0 <= value < 1, "from 0 to below 1"),
        "average": (lambda value: 0 <= value < 1, "from 0 to below 1"),
        "dtype": (lambda value: value in DTYPES, " or ".join(DTYPES)),
    }
    for name, (holds, expected) in rules.items():
        if not holds(settings[name]):
            raise Error(f"{name} must be {expected}, not {settings[name]!r}.")


def check_outputs(model: Layer, data: Dataset) -> None:
    """Refuse a model that does not give one output for each class, or has nothing to learn."""
    rows, count = summarize(model, data.shape), len(data.classes)
    last = rows[-1]
    if not last.output_shape[-1] == prod(last.output_shape) == count:
        raise ModelError(
            f"The last layer, {last.node.name}, gives shape {last.output_shape}, but the data has "
            f"{count} classes ({listing(data.classes)}). End the model with Dense({count})."
        )
    if not any(row.params for row in rows):
        raise ModelError(f"The model has no parameters to train. End it with Dense({count}).")


def _measured_state(model: Layer, data: Dataset) -> Tree:
    """The state of a first layer that is measured on a sample of the training images."""
    first = to_graph(model)[0]
    if not isinstance(first.layer, InputLayer):
        return {}
    count = min(len(data.train), max(64, 1_000_000 // prod(data.shape)))
    sample = data.train.images[np.random.default_rng(0).choice(len(data.train), count, False)]
    state = first.layer.adapt(sample / np.float32(255))
    return {first.name: {name: np.float32(value) for name, value in state.items()}}


def _with_final_statistics(
    model: Layer, carry: Carry, advance: Callable, batches: Batches, capacity: int
) -> Carry:
    """Measure batch norm's statistics again, since a running average lags behind the weights.

    Each measurement is a training step whose update is dropped, so nothing more is compiled.
    """
    names = [node.name for node in all_nodes(to_graph(model)) if isinstance(node.layer, BatchNorm)]
    if not names:
        return carry
    # With its count at zero, a layer's running average is the one batch's statistics.
    unseen = {name: carry.state[name] | {"count": carry.state[name]["count"] * 0} for name in names}
    fresh = carry._replace(state=carry.state | unseen)
    count = min(batches.per_epoch, -(-512 // batches.size), 32)
    stacks = replace(batches, shuffle=True).stacks(count, 1, capacity)
    states = jax.device_get([advance(fresh, *stack)[0].state for stack in stacks])
    means = jax.tree.map(lambda *values: np.mean(values, axis=0), *states)
    return carry._replace(state=carry.state | {name: means[name] for name in names})


def _one_ahead(items: Iterable) -> Iterator:
    """Yield each item once the next has been started, so that the device never waits for us."""
    for item, _ in itertools.pairwise(itertools.chain(items, [None])):
        yield item


def _diverged(step: int, steps: int) -> DivergenceError:
    return DivergenceError(
        f"The loss stopped being finite at step {step} of {steps}. Try a learning rate ten times "
        "smaller, a warm-up, or BatchNorm() after the convolutions."
    )
