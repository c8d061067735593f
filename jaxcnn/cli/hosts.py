"""Training on several hosts, each of which runs the same command."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
from absl import flags

from jaxcnn.cli.arguments import UsageError
from jaxcnn.errors import Error

_HEARTBEAT_SECONDS = 30  # after which a silent host ends the others


def define(values: flags.FlagValues) -> None:
    found = "Join the hosts of a Slurm job, an Open MPI job or a TPU pod."
    flags.DEFINE_boolean("distributed", False, found, values)
    flags.DEFINE_string("coordinator", None, "Or name them: the first host's ADDRESS:PORT,", values)
    flags.DEFINE_integer("processes", None, "how many there are,", 1, flag_values=values)
    flags.DEFINE_integer("process_id", None, "and which this is, from 0.", 0, flag_values=values)


@contextmanager
def joined(values: flags.FlagValues) -> Iterator[None]:
    named = values.coordinator, values.processes, values.process_id
    if not values.distributed and named == (None, None, None):
        yield
        return
    if not values.out:
        raise UsageError("Several hosts need the same --out.")
    if values.coordinator and not values.coordinator.rpartition(":")[2].isdecimal():
        raise UsageError("--coordinator is like 10.0.0.1:1234.")
    # JAX would take SIGTERM for itself.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            *named,
            coordinator_bind_address=values.coordinator,  # rather than every interface
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )
    except (ValueError, RuntimeError) as error:
        reason = str(error).splitlines()[0].rstrip(".")
        remedy = "Give --coordinator, --processes and --process_id."
        raise UsageError(f"Cannot join the other hosts: {reason}. {remedy}") from None
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if isinstance(error, Error):
            raise
        reason = str(error).splitlines()[0][:200]
        raise Error(f"Lost another host ({reason}). Start all again with --resume.") from None
    jax.distributed.shutdown()
