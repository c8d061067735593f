"""Several runs of one program, trained side by side under `vmap`."""

import time
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

from jaxcnn.errors import DivergenceError
from jaxcnn.hardware.placement import Placement
from jaxcnn.inference.run import Run
from jaxcnn.training.step import Batch, Program, train_steps
from jaxcnn.training.trainer import Snapshot, Trainer

# Where the members' axis goes: behind the images', which the devices share.
_AXES = Batch(images=2, labels=2, size=1, augmentation=1)


def train_together(trainers: Sequence[Trainer]) -> list[Run | None]:
    """For trainers that differ only in seeds and knobs. One that diverges early gives None."""
    leader = trainers[0]
    steps = _compiled_steps(leader.program, leader.placement)
    starts = [trainer.start() for trainer in trainers]
    carries = jax.tree.map(lambda *own: np.stack(own), *(start.carry for start in starts))
    carries, seeds = leader.placement.replicate(carries), np.array([t.seed for t in trainers])
    alive: dict[int, Snapshot] = dict(enumerate(starts))
    diverged: dict[int, Snapshot] = {}
    started = None
    for calls in zip(*(trainer.stacks(0, by_epochs=False) for trainer in trainers)):
        (first, count, _), stacks = calls[0], [stack for _, _, stack in calls]
        stack = leader.share(Batch(*map(np.stack, zip(*stacks), _AXES)))
        if started is None:  # Compile before the clock starts.
            jax.block_until_ready(steps(carries, stack, np.int32(0), np.int32(0), seeds))
            started = time.perf_counter()
        carries, scores = steps(carries, stack, np.int32(first), np.int32(count), seeds)
        results, seconds = jax.device_get((carries, scores)), time.perf_counter() - started
        running = [member for member, now in alive.items() if not trainers[member].is_over(now)]
        for member in running:
            carry, own = jax.tree.map(partial(np.take, indices=member, axis=0), results)
            try:
                now = trainers[member].after(alive[member], carry, own[:count])
                alive[member] = now._replace(seconds=seconds / len(trainers))
            except DivergenceError:
                diverged[member] = alive.pop(member)
        if not running:
            break
    alive |= {member: last for member, last in diverged.items() if last.has_best}
    return [trainer.finish(alive[i]) if i in alive else None for i, trainer in enumerate(trainers)]


@lru_cache(maxsize=8)
def _compiled_steps(program: Program, placement: Placement) -> Callable[..., Any]:
    members = jax.vmap(partial(train_steps, program), in_axes=(0, _AXES, None, None, 0))
    return placement.jit(members, whole_results=True)
