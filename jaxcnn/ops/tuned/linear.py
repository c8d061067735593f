"""Two ways to steer the compiler that never change a result."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

LinearMap = Callable[[Array], Array]


def linear(forward: LinearMap, transpose: LinearMap, x: Array) -> Array:
    """`forward(x)` for a linear map whose gradient is computed by `transpose`.

    JAX would transpose a gather or a strided slice into a scatter, which a CPU runs one element
    at a time. `jax.custom_vjp` could replace that too, but it would forbid forward mode.
    """
    return _linear_p.bind(x, forward=forward, transpose=transpose)


def materialize(x: Array) -> Array:
    """Have XLA compute `x` once and store it, and its gradient likewise.

    XLA otherwise copies a cheap producer into each consumer. When the consumer reads every
    element many times, as a gather of overlapping windows does, so is the producer run.
    """
    return linear(_barrier, _barrier, x)


def materialize_gradient(x: Array) -> Array:
    """Store only the gradient of `x`."""
    return linear(lambda x: x, materialize, x)


def _barrier(x: Array) -> Array:
    # JAX 0.10 drops a bare barrier before it fuses, but keeps a call that may not be inlined.
    with set_xla_metadata(inlineable="false"):
        return jax.jit(lax.optimization_barrier)(x)


def _evaluate(x: Array, *, forward: LinearMap, transpose: LinearMap) -> Array:
    return forward(x)


def _result_type(x: Any, *, forward: LinearMap, transpose: LinearMap) -> Any:
    return x if forward is _barrier else jax.make_jaxpr(forward)(x).out_avals[0]


def _transposed(cotangent: Array, _: Any, *, forward: LinearMap, transpose: LinearMap) -> list:
    return [linear(transpose, forward, cotangent)]


def _batched(
    operands: tuple[Array], axes: tuple[int], *, forward: LinearMap, transpose: LinearMap
) -> tuple[Array, int]:
    x = jax.numpy.moveaxis(operands[0], axes[0], 0)
    return linear(jax.vmap(forward), jax.vmap(transpose), x), 0


_linear_p = Primitive("jaxcnn_linear")
_linear_p.def_impl(_evaluate)
_linear_p.def_abstract_eval(_result_type)
ad.deflinear2(_linear_p, _transposed)
batching.primitive_batchers[_linear_p] = _batched
mlir.register_lowering(_linear_p, mlir.lower_fun(_evaluate, multiple_results=False))
