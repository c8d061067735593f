"""Choosing how to convolve, from the shapes alone, so that results are reproducible."""

from dataclasses import dataclass, field
from itertools import product
from types import ModuleType

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec

from jaxcnn.ops.geometry import Window
from jaxcnn.ops.tuned import patches, winograd
from jaxcnn.ops.tuned.shares import BATCH, device_count, shared_out

# A weight costs as much as it would to multiply it by so many more patches.
PREPARING, READING = 32, 8


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Kernel:
    """Weights in the form in which a lowering, `patches` or `winograd`, multiplies by them."""

    matrix: Array
    lowering: ModuleType = field(metadata={"static": True})
    tile: tuple[int, int] = field(metadata={"static": True})


def conv(x: Array, w: Array | Kernel, window: Window, bias: Array | None = None) -> Array:
    """Convolve the planes `x` with HWIO weights, or with their prepared kernel, and add `bias`."""

    def convolve(x: Array, w: Array | Kernel, bias: Array | None) -> Array:
        # Winograd's transforms magnify rounding errors, which 16-bit numbers cannot afford.
        wide = jnp.promote_types(x.dtype, jnp.float32)
        if not isinstance(w, Kernel):
            w = prepare_kernel(w.astype(wide), window, x.shape[2], PREPARING)
        return w.lowering.conv(x.astype(wide), w.matrix, window, w.tile, bias).astype(x.dtype)

    if (devices := device_count()) == 1:
        return convolve(x, w, bias)
    # The lowerings merge the batch with other axes, where the compiler cannot follow its shares.
    planes, whole, batch = PartitionSpec(None, None, BATCH), PartitionSpec(), x.shape[2]
    even = jnp.pad(x, [(0, 0), (0, 0), (0, -batch % devices), (0, 0)])
    inputs = planes, whole, whole
    each = jax.shard_map(convolve, in_specs=inputs, out_specs=planes, check_vma=False)
    y = each(even, w, bias)
    return shared_out(y[:, :, :batch], 2) if batch % devices else y


def prepare_kernel(w: Array, window: Window, batch: int, weight_cost: int = READING) -> Kernel:
    """`w` for the lowering and tile of least estimated cost, on `batch` images at a time."""
    options = product((patches, winograd), product(range(1, 5), range(1, 5)))
    lowering, tile = min(
        options,
        key=lambda option: option[0].cost(window, option[1], batch, *w.shape[2:], weight_cost),
    )
    return Kernel(lowering.kernel(w, window, tile), lowering, tile)
