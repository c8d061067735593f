"""JAX's primitive operations as ONNX operators."""

from collections.abc import Callable
from math import prod
from string import ascii_lowercase
from typing import Any

import numpy as np
from jax.extend.core import Literal
from onnx import helper

from jaxcnn.errors import ModelError
from jaxcnn.export.builder import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, Builder, Tensor

_ELEMENTWISE = {
    "abs": "Abs", "add": "Add", "and": "And", "cos": "Cos", "div": "Div", "eq": "Equal",
    "erf": "Erf", "exp": "Exp", "floor": "Floor", "ge": "GreaterOrEqual", "gt": "Greater",
    "le": "LessOrEqual", "log": "Log", "logistic": "Sigmoid", "lt": "Less", "max": "Max",
    "min": "Min", "mul": "Mul", "neg": "Neg", "not": "Not", "or": "Or", "pow": "Pow",
    "sign": "Sign", "sin": "Sin", "sqrt": "Sqrt", "sub": "Sub", "tanh": "Tanh",
}  # fmt: skip
_POWERS = {"square": 2, "rsqrt": -0.5}
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


class _UnsupportedError(Exception):
    pass


def translate(graph: Builder, traced: Any, *inputs: Any) -> list[Any]:
    """Add a traced function to the graph. What does not depend on the images is computed now."""
    jaxpr = traced.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *inputs]))

    def read(variable: Any) -> Any:
        if isinstance(variable, Literal):
            return np.asarray(variable.val, variable.aval.dtype)  # type: ignore[attr-defined]
        return values[variable]

    for place, equation in enumerate(jaxpr.eqns):
        try:
            results = _results(graph, equation, [*map(read, equation.invars)])
        except _UnsupportedError as error:
            # Each layer's output carries the layer's name.
            marks = [e.params["name"] for e in jaxpr.eqns[place:] if e.primitive.name == "name"]
            if not marks:
                raise
            raise ModelError(
                f"Cannot export {marks[0]}: its operation {error} has no translation."
            ) from None
        values.update(zip(equation.outvars, results))
    return [*map(read, jaxpr.outvars)]


def _results(graph: Builder, equation: Any, inputs: list[Any]) -> list[Any]:
    kind, settings = equation.primitive.name, equation.params
    if kind in _CALLS:
        return translate(graph, settings[_CALLS[kind]], *inputs)
    if kind in ("name", "stop_gradient", "copy"):
        return inputs
    is_fixed = all(isinstance(size, int) for v in equation.outvars for size in v.aval.shape)
    if is_fixed and kind != "dim_as_value" and not any(isinstance(x, Tensor) for x in inputs):
        results = equation.primitive.bind(*inputs, **settings)
        return list(results) if equation.primitive.multiple_results else [results]
    if (result := _elementwise(graph, equation, inputs)) is not None:
        return [result]
    if kind in _REDUCTIONS:
        return [graph.add(_REDUCTIONS[kind], *inputs, np.int64(settings["axes"]), keepdims=0)]
    if kind not in _RULES:
        raise _UnsupportedError(kind)
    shapes = [variable.aval.shape for variable in (*equation.invars, *equation.outvars)]
    return [_RULES[kind](graph, inputs, shapes, **settings)]


def _elementwise(graph: Builder, equation: Any, inputs: list[Any]) -> Tensor | None:
    kind, settings = equation.primitive.name, equation.params
    tensors = [(x, v.aval.ndim) for x, v in zip(inputs, equation.invars) if isinstance(x, Tensor)]
    channels_first = any(x.channels_first for x, _ in tensors) and all(n == 4 for _, n in tensors)

    def add(operator: str, *operands: Any, **attributes: Any) -> Tensor:
        return graph.add(operator, *operands, channels_first=channels_first, **attributes)

    x, *others = inputs or [None]
    match kind:
        case "max" if isinstance(others[0], np.ndarray) and others[0].tolist() == 0:
            return add("Relu", x)
        case "integer_pow" | "square" | "rsqrt":
            return add("Pow", x, np.float32(settings.get("y", _POWERS.get(kind))))
        case "ne":
            return add("Not", add("Equal", *inputs))
        case "log1p":
            return add("Log", add("Add", x, np.float32(1)))
        case "expm1":
            return add("Sub", add("Exp", x), np.float32(1))
        case "select_n" if len(others) == 2:
            return add("Where", x, *others[::-1])
        case "convert_element_type":
            dtype = np.dtype(settings["new_dtype"])
            return add("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))
    return add(_ELEMENTWISE[kind], *inputs) if kind in _ELEMENTWISE else None


def _conv(graph: Builder, inputs: list, shapes: list, **settings: Any) -> Tensor:
    x, w = inputs
    images, kernel, outputs = settings["dimension_numbers"]
    is_plain = images == outputs == TO_CHANNELS_FIRST and settings["lhs_dilation"] == (1, 1)
    if isinstance(w, Tensor) or not is_plain:
        raise _UnsupportedError("conv_general_dilated in this form")
    # The builder takes every array as channels-last.
    w = np.transpose(w, kernel).transpose(TO_CHANNELS_LAST)
    return graph.add(
        "Conv", x, w, channels_first=True, kernel_shape=w.shape[1:3],
        pads=_pads(settings["padding"]), strides=settings["window_strides"],
        dilations=settings["rhs_dilation"], group=settings["feature_group_count"],
    )  # fmt: skip


def _pool(operator: str, graph: Builder, x: Tensor, settings: dict) -> Tensor:
    window, strides = settings["window_dimensions"], settings["window_strides"]
    ones = {*window[::3], *strides[::3], *settings["base_dilation"], *settings["window_dilation"]}
    if len(window) != 4 or ones != {1}:
        raise _UnsupportedError("reduce_window in this form")
    return graph.add(
        operator, x, channels_first=True, kernel_shape=window[1:3], strides=strides[1:3],
        pads=_pads(settings["padding"][1:3]),
    )  # fmt: skip


def _sum_pool(graph: Builder, inputs: list, shapes: list, **settings: Any) -> Tensor:
    x, padding = inputs[0], settings["padding"]
    if any(map(any, padding)):  # OpenCV 4 would leave the pool's own padding out of the mean.
        pads = np.array(_pads([padding[axis] for axis in TO_CHANNELS_FIRST]), np.int64)
        x = graph.add("Pad", x, pads, channels_first=True)
    means = _pool("AveragePool", graph, x, settings | {"padding": [(0, 0)] * len(padding)})
    pixels = np.float32(prod(settings["window_dimensions"]))
    return graph.add("Mul", means, pixels, channels_first=True)


def _dot(graph: Builder, inputs: list, shapes: list, **settings: Any) -> Tensor:
    summed, batched = settings["dimension_numbers"]
    fixed = 0 if isinstance(inputs[1], Tensor) else 1
    is_matrix = not isinstance(inputs[fixed], Tensor) and len(shapes[fixed]) == 2
    if is_matrix and len(summed[0]) == 1 and not batched[0]:  # OpenCV 4 has no Einsum for batches.
        x, axes = inputs[1 - fixed], [*range(len(shapes[1 - fixed]))]
        order = sorted(axes, key=lambda axis: axis in summed[1 - fixed])
        x = x if order == axes else graph.add("Transpose", x, perm=order)
        y = graph.add("MatMul", x, np.moveaxis(inputs[fixed], summed[fixed][0], 0))
        return y if fixed else graph.add("Transpose", y, perm=np.roll(axes, 1).tolist())
    left, right = list(ascii_lowercase[: len(shapes[0])]), list(ascii_lowercase[-len(shapes[1]) :])
    for a, b in (*zip(*summed), *zip(*batched)):
        right[b] = left[a]
    kept = [left[a] for a in batched[0]] + [x for x in left + right if (x in left) != (x in right)]
    equation = "{},{}->{}".format(*map("".join, (left, right, kept)))
    return graph.add("Einsum", *inputs, equation=equation)


def _reshape(graph: Builder, inputs: list, shapes: list, **settings: Any) -> Tensor:
    if settings.get("dimensions") and "new_sizes" in settings:
        raise _UnsupportedError("reshape in another order")
    return graph.add("Reshape", inputs[0], _with_free_batch(shapes[-1]))


def _broadcast(graph: Builder, inputs: list, shapes: list, **settings: Any) -> Tensor:
    sizes = dict(zip(settings["broadcast_dimensions"], shapes[0]))
    ranked = tuple(sizes.get(axis, 1) for axis in range(len(shapes[-1])))
    x = graph.add("Reshape", inputs[0], _with_free_batch(ranked))
    return x if ranked == shapes[-1] else graph.add("Expand", x, graph.shape(shapes[-1]))


def _slice(graph: Builder, inputs: list, shapes: list, **settings: Any) -> Tensor:
    ends = [end if isinstance(end, int) else 2**62 for end in settings["limit_indices"]]
    steps = settings["strides"] or [1] * len(ends)
    bounds = settings["start_indices"], ends, range(len(ends)), steps
    return graph.add("Slice", inputs[0], *(np.array(own, np.int64) for own in bounds))


def _gather(graph: Builder, inputs: list, shapes: list, **settings: Any) -> Tensor:
    """With a free batch size, that is what JAX makes of a slice such as x[:, 2:5]."""
    if isinstance(inputs[1], Tensor) or len(shapes[1]) != 1:
        raise _UnsupportedError("gather")
    starts = np.zeros(len(shapes[0]), np.int64)
    starts[list(settings["dimension_numbers"].start_index_map)] = inputs[1]
    ends = [start + size for start, size in zip(starts.tolist(), settings["slice_sizes"])]
    part = _slice(graph, inputs, shapes, start_indices=starts, limit_indices=ends, strides=None)
    return graph.add("Reshape", part, _with_free_batch(shapes[-1]))


def _reverse(graph: Builder, inputs: list, shapes: list, dimensions: tuple) -> Tensor:
    back = np.full(len(dimensions), -1, np.int64)
    return graph.add("Slice", inputs[0], back, back * 2**62, np.array(dimensions, np.int64), back)


def _pad(graph: Builder, inputs: list, shapes: list, padding_config: tuple) -> Tensor:
    if any(between for _, _, between in padding_config):
        raise _UnsupportedError("pad between elements")
    return graph.add("Pad", inputs[0], np.array(_pads(padding_config), np.int64), inputs[1])


def _pads(edges: Any) -> list[int]:
    return [int(edge[side]) for side in (0, 1) for edge in edges]


def _with_free_batch(shape: tuple) -> np.ndarray:
    return np.array([size if isinstance(size, int) else -1 for size in shape], np.int64)


_RULES: dict[str, Callable[..., Tensor]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda graph, xs, _, dimension: graph.add("Concat", *xs, axis=dimension),
    "conv_general_dilated": _conv,
    "dot_general": _dot,
    "gather": _gather,
    "pad": _pad,
    "reduce_window_max": lambda graph, xs, _, **settings: _pool("MaxPool", graph, xs[0], settings),
    "reduce_window_sum": _sum_pool,
    "reshape": _reshape,
    "rev": _reverse,
    "slice": _slice,
    "squeeze": _reshape,
    "transpose": lambda graph, xs, _, permutation: graph.add("Transpose", *xs, perm=permutation),
}
