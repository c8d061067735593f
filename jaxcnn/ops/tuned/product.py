"""Matrix products whose gradients keep their operands in the layout that they already have.

For y = x w, JAX computes the weights' gradient as (dyᵀ x)ᵀ. Once the batch is shared among
cores, XLA carries out those transposes, at more than the cost of the product. Here it is xᵀ dy.
"""

from functools import partial
from math import ceil
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


def matmul(x: Array, w: Array) -> Array:
    """x @ w, for two matrices or two equal stacks of them."""
    # Free once compiled. Under `shard_map`, this makes both vary over the same devices.
    x, w = x * lax.full_like(w, 1, shape=()), w * lax.full_like(x, 1, shape=())
    return _product_p.bind(x, w, axes=("...nk", "...ko", "...no"))


def in_registers(width: int) -> int:
    """The width that a product pays for, which is whole vector registers."""
    return ceil(width / 8) * 8


def _evaluate(a: Array, b: Array, *, axes: tuple[str, str, str]) -> Array:
    return jnp.einsum("{},{}->{}".format(*axes), a, b)


def _result_type(a: Any, b: Any, *, axes: tuple[str, str, str]) -> Any:
    return jax.make_jaxpr(partial(_evaluate, axes=axes))(a, b).out_avals[0]


def _left_gradient(dy: Array, _: Any, b: Array, *, axes: tuple[str, str, str]) -> Array:
    return _product_p.bind(dy, b, axes=(axes[2], axes[1], axes[0]))


def _right_gradient(dy: Array, a: Array, _: Any, *, axes: tuple[str, str, str]) -> Array:
    return _product_p.bind(a, dy, axes=(axes[0], axes[2], axes[1]))


def _batched(operands: tuple, in_axes: tuple, *, axes: tuple[str, str, str]) -> tuple[Array, int]:
    return jax.vmap(partial(_evaluate, axes=axes), in_axes)(*operands), 0


_product_p = Primitive("jaxcnn_product")
_product_p.def_impl(_evaluate)
_product_p.def_abstract_eval(_result_type)
ad.defbilinear(_product_p, _left_gradient, _right_gradient)
batching.primitive_batchers[_product_p] = _batched
mlir.register_lowering(_product_p, mlir.lower_fun(_evaluate, multiple_results=False))
