"""The mesh axis along which devices share a batch."""

import jax
from jax import Array, lax
from jax.sharding import PartitionSpec

BATCH = "jaxcnn_batch"


def device_count() -> int:
    """How many devices share the batch in the program that is being traced."""
    mesh = jax.sharding.get_abstract_mesh()
    return int(mesh.shape[BATCH]) if BATCH in mesh.auto_axes else 1


def shared_out(x: Array, axis: int) -> Array:
    """Keep `x` shared along `axis`, even if the devices do not divide that evenly."""
    return lax.with_sharding_constraint(x, PartitionSpec(*[None] * axis, BATCH))
