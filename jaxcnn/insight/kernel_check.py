"""Comparing the CPU kernels that training would run with their definitions in `lax`."""

from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcnn.layers import Layer, Shape
from jaxcnn.model.core import Tree, forward
from jaxcnn.model.graph import to_graph
from jaxcnn.ops.cpu.operation import Arrays, Operation


def kernel_errors(
    model: Layer, params: Tree, state: Tree, batch: Shape, seed: int
) -> dict[str, float]:
    """For each layer that begins a kernel, the largest relative error of a result or gradient."""
    run = partial(forward, to_graph(model), tuned=True, train=True, key=jax.random.key(0))
    traced = jax.make_jaxpr(run)(params, state, jax.ShapeDtypeStruct(batch, jnp.float32))
    errors: dict[str, float] = {}
    for equation in traced.eqns:
        if isinstance(operation := equation.params.get("operation"), Operation):
            # A scaling that is left over after the last layer has no name of its own.
            scopes = str(equation.source_info.name_stack) or to_graph(model)[-1].name
            name = scopes.rpartition("/")[2]
            errors[name] = float(np.maximum(errors.get(name, 0), _error(operation, seed)))
    return errors


@lru_cache(maxsize=256)
def _error(operation: Operation, seed: int) -> float:
    random = np.random.default_rng(seed)

    def noise(shapes: dict[str, Shape]) -> dict[str, Any]:
        arrays = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        return arrays | {x: y / y[..., 0].size ** 0.5 for x, y in arrays.items() if x == "w"}

    # A fault shows in every draw, and a rare landing on a kink does not.
    shapes = operation.inputs, operation.inputs, operation.outputs
    return float(np.min([_compare(operation, *map(noise, shapes)) for _ in range(3)]))


@partial(jax.jit, static_argnums=0)
def _compare(operation: Operation, point: Arrays, direction: Arrays, weights: Arrays) -> Array:
    fixed = {name: point.pop(name) for name in ("centre",) if name in point}
    direction = {name: direction[name] for name in point}

    def defined(arrays: Arrays) -> Arrays:
        return dict(zip(operation.outputs, operation.reference(arrays | fixed)))

    def slopes(step: float) -> Arrays:
        moved = jax.tree.map(lambda x, way: x + step * way, point, direction)
        return jax.jvp(defined, (moved,), (direction,))[1]  # type: ignore[no-any-return]

    # Rounding decides the gradient at a kink, such as ReLU's, so outputs near one get no weight.
    is_smooth = jax.tree.map(lambda a, b: abs(a - b) < 0.01, slopes(1e-3), slopes(-1e-3))
    weights, results = jax.tree.map(jnp.multiply, weights, is_smooth), []
    for function in defined, lambda arrays: operation(**arrays, **fixed):
        outputs, pull_back = jax.vjp(function, point)
        results.append(jax.tree.leaves((outputs, pull_back(weights))))
    norm = jnp.linalg.vector_norm
    return jnp.max(jnp.array([norm(a - b) / (norm(a) + 1) for a, b in zip(*results)]))
