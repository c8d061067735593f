"""Training on several hosts, each of which runs the same command."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import jax

import jaxcnn as jc
from jaxcnn.cli.flags import Text, UsageError
from jaxcnn.options import whole

_HEARTBEAT_SECONDS = 30  # after which a silent host ends the others


@contextmanager
def joined(
    distributed: Annotated[bool, "Join the hosts of a Slurm or Open MPI job or TPU pod."] = False,
    coordinator: Annotated[Text, "To join hosts by hand: the first one's ADDRESS:PORT."] = None,
    processes: Annotated[int | None, whole(1), "To join hosts by hand: their number."] = None,
    process_id: Annotated[int | None, whole(0), "To join by hand: this host's, from 0."] = None,
) -> Iterator[None]:
    named = coordinator, processes, process_id
    if not distributed and named == (None, None, None):
        yield
        return
    if coordinator and not coordinator.rpartition(":")[2].isdecimal():
        raise UsageError("--coordinator is like 10.0.0.1:1234.")
    jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM for itself.
    try:
        jax.distributed.initialize(
            *named,
            coordinator_bind_address=coordinator,  # rather than every interface
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )
    except (ValueError, RuntimeError) as error:
        remedy = "Give --coordinator, --processes and --process_id."
        raise UsageError(
            f"Cannot join the other hosts. {remedy} JAX says: {error!s:.200}"
        ) from None
    if jax.process_index():
        logging.getLogger("jaxcnn").setLevel(logging.WARNING)
    try:
        yield
    except jc.Error:
        raise
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        remedy = "Start all again with --resume."
        raise jc.Error(f"Lost another host. {remedy} JAX says: {error!s:.200}") from None
    jax.distributed.shutdown()
