"""The devices that there are: accelerators, hosts, and a CPU's cores."""

import os
import zlib
from functools import cache
from typing import Any

import jax
import numpy as np
from jaxlib import xla_client

# Compiler options for a program that runs once or twice, on a few images.
QUICK_TO_COMPILE = {"xla_backend_optimization_level": 0}


def all_devices() -> tuple[Any, ...]:
    """Those of every host, host by host; or the one that `jax.default_device` names."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    if isinstance(chosen, jax.Device):
        return (chosen,)
    return tuple(sorted(jax.devices(chosen), key=lambda device: (device.process_index, device.id)))


def own_devices() -> tuple[Any, ...]:
    return tuple(device for device in all_devices() if is_own(device))


def is_own(device: Any) -> bool:
    return bool(device.process_index == device.client.process_index())


def hosts_agree(value: object) -> bool:
    """Whether every host gives the same; every host must ask."""
    if jax.process_count() == 1:
        return True
    from jax.experimental.multihost_utils import process_allgather

    return len({*process_allgather(np.uint32(zlib.crc32(repr(value).encode()))).tolist()}) == 1


def to_default_device(tree: Any) -> Any:
    """Arrays that mix freely with the user's own."""
    return jax.device_put(jax.device_get(tree))


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cores(count: int) -> tuple[Any, ...]:
    """So many of the CPU's cores, each as a device."""
    return own_devices()[:1] if count == 1 else _client_devices(core_count(), True)[:count]


def calling_thread() -> Any:
    """A CPU device that computes at once: waking another thread takes as long as a small image."""
    return _client_devices(1, False)[0]


@cache
def _client_devices(count: int, asynchronous: bool) -> tuple[Any, ...]:
    # A client of our own: JAX's has one CPU device, unless an option was set before it started.
    client: Any = xla_client.make_cpu_client(asynchronous=asynchronous, num_devices=count)
    return tuple(client.devices())
