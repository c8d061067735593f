"""Training on several hosts, each of which runs the same command."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import jax

import jaxcnn as jc
from jaxcnn.cli.flags import Text
from jaxcnn.errors import UsageError
from jaxcnn.options import whole

_HEARTBEAT_SECONDS = 30  # after which a silent host ends the others


@contextmanager
def joined(
    distributed: Annotated[bool, "Join the hosts of a Slurm or Open MPI job or TPU pod."] = False,
    coordinator: Annotated[Text, "To join hosts by hand: the first one's ADDRESS:PORT."] = None,
    processes: Annotated[int | None, whole(1), "With --coordinator, the number of hosts."] = None,
    process_id: Annotated[int | None, whole(0), "This host's number, counting from 0."] = None,
) -> Iterator[None]:
    named = coordinator, processes, process_id
    if not distributed and named == (None, None, None):
        yield
        return
    if coordinator and not coordinator.rpartition(":")[2].isdecimal():
        raise UsageError("--coordinator is like 10.0.0.1:1234.")
    jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM for itself.
    # On JAX 0.12, a host with a cached program and one that compiles it deadlock.
    jax.config.update("jax_enable_compilation_cache", False)
    try:
        jax.distributed.initialize(**cluster_options(*named))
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


def cluster_options(coordinator: str | None, count: int | None, rank: int | None) -> dict[str, Any]:
    """The keywords of `jax.distributed.initialize`, with what is not given taken from the job."""
    # JAX finds the address itself only after it has chosen to listen on every interface.
    from jax._src.clusters import ClusterEnv

    detect = ClusterEnv.auto_detect_unset_distributed_params
    given = coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS"), count, rank
    address, count, rank, gpus = detect(*given, None, None, 300)
    # JAX gives a task one GPU. A task that is alone on its host should have them all.
    hosts, neighbours = map(os.environ.get, ["SLURM_STEP_NUM_NODES", "OMPI_COMM_WORLD_LOCAL_SIZE"])
    is_alone = neighbours == "1" if neighbours else hosts == str(count)
    return {
        "coordinator_address": address, "coordinator_bind_address": address,
        "num_processes": count, "process_id": rank, "cluster_detection_method": "deactivate",
        "local_device_ids": None if is_alone or "JAX_LOCAL_DEVICE_IDS" in os.environ else gpus,
        "heartbeat_timeout_seconds": _HEARTBEAT_SECONDS,
    }  # fmt: skip
