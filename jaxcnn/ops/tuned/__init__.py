"""The operations of `reference`, rewritten for XLA's CPU back end.

They work on *planes*: arrays laid out as (height, width, batch, channels). Every pixel is then
one long run of memory, so that slicing, padding and gathering pixels move whole vectors however
small the image is or however few its channels.
"""

from jaxcnn.ops.tuned.convolution import conv, prepare_kernel
from jaxcnn.ops.tuned.linear import materialize
from jaxcnn.ops.tuned.normalization import batch_norm
from jaxcnn.ops.tuned.pooling import max_pool, sum_pool
from jaxcnn.ops.tuned.product import matmul
from jaxcnn.ops.tuned.shares import BATCH, device_count, shared_out
from jaxcnn.ops.tuned.windows import to_images, to_planes

__all__ = [
    "BATCH",
    "batch_norm",
    "conv",
    "device_count",
    "materialize",
    "matmul",
    "max_pool",
    "prepare_kernel",
    "shared_out",
    "sum_pool",
    "to_images",
    "to_planes",
]
