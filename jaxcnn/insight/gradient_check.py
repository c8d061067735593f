"""Comparing `jax.grad` with finite differences, layer by layer."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcnn.insight.kernel_check import kernel_errors
from jaxcnn.layers import Container, Layer, Shape
from jaxcnn.model.core import init, uses_kernels
from jaxcnn.model.summary import LayerSummary, summarize

_STEP, _TOLERANCE = 1e-7, 1e-4


@dataclass(frozen=True)
class GradientCheck:
    """The relative error of each layer's gradient, for its "input", parameters and "kernels"."""

    errors: dict[str, dict[str, float]]

    @property
    def failed(self) -> list[str]:
        """The names of the layers whose gradient is wrong."""
        return [x for x, own in self.errors.items() if not np.max([*own.values()]) < _TOLERANCE]

    @property
    def ok(self) -> bool:
        return not self.failed

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return "\n".join(
            f"{f'{name}/{array}':24}{error:9.1e}  {'ok' if error < _TOLERANCE else 'WRONG'}"
            for name, own in self.errors.items()
            for array, error in own.items()
        )


def check_gradients(model: Layer, shape: Shape, seed: int = 0) -> GradientCheck:
    """Check each layer by itself, so that a fault is blamed on no other.

    The layers of `model` run as in training, in float64, on random inputs drawn from `seed`. Each
    gets inputs of the shape that it would have for images of `shape`. On a CPU, the float32
    kernels that training runs in their place are then compared with them.

    >>> from jaxcnn import parse_model
    >>> check_gradients(parse_model("Conv(2, 3), Relu(), Dense(3)"), (6, 6, 1)).ok
    True
    """
    rows, random = summarize(model, shape), np.random.default_rng(seed)
    params, state = init(model, jax.random.key(seed), shape)
    shapes, errors = {row.node.name: row.output_shape for row in rows}, {}
    with jax.enable_x64():
        for row in rows:
            name, branches = row.node.name, row.node.branches
            # A container's inputs are its branches' outputs.
            inputs = [shapes[x[-1].name] if x else row.input_shape for x in branches or [()]]
            errors[name] = _errors(row, inputs, params.get(name, {}), state.get(name, {}), random)
    if uses_kernels():
        for name, error in kernel_errors(model, params, state, (3, *shape), seed).items():
            errors[name]["kernels"] = error
    return GradientCheck(errors)


def _errors(row: LayerSummary, inputs: list[Shape], params: Any, state: Any, random: Any) -> dict:
    def noise(like: Any) -> np.ndarray:
        return random.normal(size=np.shape(like))

    def widened(array: Array) -> Any:
        return np.asarray(array, float) if jnp.issubdtype(array.dtype, jnp.floating) else array

    # Initial weights are often all zeros or ones, at which a wrong gradient may look right.
    params = jax.tree.map(lambda array: widened(array) + 0.1 * noise(array), params)
    state, mix = jax.tree.map(widened, state), random.normal(size=(3, *row.output_shape))

    def score(point: dict) -> Array:
        layer, own = row.node.layer, {name: point[name] for name in params}
        if isinstance(layer, Container):
            return jnp.sum(layer.join(point["input"]) * mix)
        y, _ = layer.apply(own, state, point["input"][0], train=True, key=jax.random.key(0))
        return jnp.sum(y * mix)

    evaluate = jax.jit(jax.value_and_grad(score))
    point = {"input": [random.normal(size=(3, *shape)) for shape in inputs], **params}
    if not np.isfinite(evaluate(point)[0]):  # It may take a root or a logarithm.
        point["input"] = [*map(np.abs, point["input"])]
    gradient = jax.device_get(evaluate(point)[1])

    def moved(name: str, direction: Any, step: float) -> float:
        arrays = jax.tree.map(lambda array, way: array + step * way, point[name], direction)
        return float(evaluate(point | {name: arrays})[0])

    def error(name: str) -> float:
        direction = jax.tree.map(noise, point[name])
        measured = (moved(name, direction, _STEP) - moved(name, direction, -_STEP)) / (2 * _STEP)
        claimed = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient[name], direction)))
        return float(abs(measured - claimed) / (abs(measured) + abs(claimed) + 1e-3))

    # The median forgives a step that happens to cross a kink, such as ReLU's.
    return {name: float(np.median([error(name) for _ in range(3)])) for name in point}
