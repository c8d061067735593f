"""How a pair of kernels becomes a JAX function that every transformation accepts.

An operation has a forward kernel, a backward kernel, and its definition in `lax`. `jax.grad` runs
the two kernels. Forward-mode and higher derivatives are those of the definition.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxcnn.ops.cpu.codegen.compiler import Source, register
from jaxcnn.ops.cpu.codegen.memory import Shape, View
from jaxcnn.ops.cpu.codegen.target import host

Shapes = dict[str, Shape]
Views = dict[str, View]
Arrays = dict[str, Array]

# An output of this name is the input "x" itself. If other layers read that in place of "x", their
# gradient reaches the backward kernel, which adds it in passing; XLA would need a pass of its own.
AGAIN = "x_again"


@dataclass(frozen=True)
class Operation:
    """Its float32 arrays go by name. In `backward`, "dx" names the gradient of "x"."""

    has_backward: ClassVar[bool] = True

    @property
    def inputs(self) -> Shapes:
        raise NotImplementedError

    @property
    def outputs(self) -> Shapes:
        raise NotImplementedError

    @property
    def saved(self) -> Shapes:
        """What `forward` also writes in training, for `backward` to read."""
        return {}

    def reference(self, arrays: Arrays) -> list[Array]:
        raise NotImplementedError

    def forward(self, views: Views) -> None:
        raise NotImplementedError

    def backward(self, views: Views) -> None:
        """Write those gradients of inputs that are among the views."""
        raise NotImplementedError

    def __call__(self, **inputs: Any) -> Arrays:
        """In float32; but wider numbers, for which there are no kernels, stay as they are."""
        dtype = jnp.promote_types(jnp.result_type(inputs["x"]), jnp.float32)
        arrays = {x: jnp.reshape(inputs[x], y).astype(dtype) for x, y in self.inputs.items()}
        if dtype != jnp.float32:
            return dict(zip(self.outputs, self.reference(arrays)))
        results = _forward_p.bind(*arrays.values(), operation=self, saves=False)
        return dict(zip(self.outputs, results))

    def source(self, write: Callable[[Views], None], inputs: Shapes, outputs: Shapes) -> Source:
        description = f"{type(self).__name__}{write.__name__.title()} {self}"
        return Source(description, write, (*inputs.items(),), (*outputs.items(),), host())


def _lower(context: Any, source: Source, operands: Sequence[Any]) -> Sequence[Any]:
    """The foreign call of a kernel, which is compiled now. Its scratch memory is a last result."""
    name, unread, scratch_size = register(source)

    def call(*arrays: Array) -> Sequence[Array]:
        shapes = [*(shape for _, shape in source.outputs), (max(scratch_size, 1),)]
        results = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
        # An axis of size 1 would make XLA copy the array into an equivalent layout.
        names = [name for name, _ in source.inputs]
        given = [np.float32(0) if x in unread else y.squeeze() for x, y in zip(names, arrays)]
        return jax.ffi.ffi_call(name, results)(*given)[:-1]  # type: ignore[no-any-return]

    results = [ShapedArray(shape, np.float32) for _, shape in source.outputs]
    return mlir.lower_fun(call)(context.replace(avals_out=results), *operands)  # type: ignore[no-any-return]


def _primitive(name: str, results: Callable[..., Shapes]) -> Primitive:
    primitive = Primitive(f"jaxcnn_{name}")
    primitive.multiple_results = True

    @partial(jax.jit, static_argnums=0)
    def compiled(options: tuple, *arrays: Array) -> Any:
        return primitive.bind(*arrays, **dict(options))

    def evaluate(*arrays: Array, **options: Any) -> Any:
        with jax.disable_jit(False):
            return compiled((*options.items(),), *arrays)

    def one_by_one(arrays: Sequence[Array], axes: Sequence[int | None], **options: Any) -> tuple:
        def bind(members: dict[int, Array]) -> Any:
            return primitive.bind(*(members.get(i, x) for i, x in enumerate(arrays)), **options)

        moved = {i: jnp.moveaxis(arrays[i], n, 0) for i, n in enumerate(axes) if n is not None}
        return (stacked := lax.map(bind, moved)), [0] * len(stacked)

    primitive.def_impl(evaluate)
    primitive.def_abstract_eval(
        lambda *_, **options: [ShapedArray(x, np.float32) for x in results(**options).values()]
    )
    batching.primitive_batchers[primitive] = one_by_one
    return primitive


# The forward pass: from the inputs to the outputs and, if it `saves`, the saved arrays.


def _forward_results(operation: Operation, saves: bool) -> Shapes:
    return operation.outputs | (operation.saved if saves else {})


def _forward_lowering(context: Any, *operands: Any, operation: Operation, saves: bool) -> Any:
    results = _forward_results(operation, saves)
    written = {name: shape for name, shape in results.items() if name != AGAIN}
    source = operation.source(operation.forward, operation.inputs, written)
    named = dict(zip(written, _lower(context, source, operands))) | {AGAIN: operands[0]}
    return [named[name] for name in results]


def _forward_elsewhere(*inputs: Array, operation: Operation, saves: bool) -> list[Array]:
    """For a program that was traced for a CPU, but is compiled for an accelerator."""
    unused = [jnp.zeros(shape, jnp.float32) for shape in operation.saved.values() if saves]
    return [*operation.reference(dict(zip(operation.inputs, inputs))), *unused]


def _forward_jvp(inputs: tuple, tangents: tuple, operation: Operation, saves: bool) -> tuple:
    results = _forward_p.bind(*inputs, operation=operation, saves=True)
    outputs, saved = results[: len(operation.outputs)], results[len(operation.outputs) :]
    varied = {x: dx for x, dx in zip(operation.inputs, tangents) if type(dx) is not ad.Zero}
    derivative = Derivative(operation, (*varied,), (*operation.outputs,), transposed=False)
    arrays = *inputs, *results, *varied.values()
    changes = derivative.bind(*arrays) if operation.has_backward else derivative.reference(*arrays)
    if not saves:
        return outputs, changes
    return results, [*changes, *(ad.Zero(jax.typeof(x).to_tangent_aval()) for x in saved)]


_forward_p = _primitive("forward", _forward_results)
mlir.register_lowering(_forward_p, _forward_lowering, platform="cpu")
mlir.register_lowering(_forward_p, mlir.lower_fun(_forward_elsewhere))
ad.primitive_jvps[_forward_p] = _forward_jvp


@dataclass(frozen=True)
class Derivative:
    """The linear map from changes in some `inputs` to changes in some `outputs`, or its transpose.

    Its first operands are the point at which it is taken: all that the forward pass had.
    """

    operation: Operation
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    transposed: bool

    @property
    def point(self) -> Shapes:
        return self.operation.inputs | self.operation.outputs | self.operation.saved

    def changes(self, of_inputs: bool) -> Shapes:
        return {f"d{x}": self.point[x] for x in (self.inputs if of_inputs else self.outputs)}

    def bind(self, *arrays: Array) -> Any:
        return _derivative_p.bind(*arrays, derivative=self)

    def reference(self, *arrays: Array) -> list[Array]:
        point, changes = dict(zip(self.operation.inputs, arrays)), arrays[len(self.point) :]

        def function(*varied: Array) -> tuple[Array, ...]:
            results = self.operation.reference(point | dict(zip(self.inputs, varied)))
            return tuple(y for x, y in zip(self.operation.outputs, results) if x in self.outputs)

        at = tuple(point[name] for name in self.inputs)
        if self.transposed:
            return list(jax.vjp(function, *at)[1](changes))
        return list(jax.jvp(function, at, changes)[1])


def _derivative_lowering(context: Any, *operands: Any, derivative: Derivative) -> Any:
    if not derivative.transposed:
        return mlir.lower_fun(derivative.reference)(context, *operands)
    operation, given = derivative.operation, derivative.point | derivative.changes(of_inputs=False)
    source = operation.source(operation.backward, given, derivative.changes(of_inputs=True))
    return _lower(context, source, operands)


def _derivative_jvp(arrays: tuple, tangents: tuple, derivative: Derivative) -> tuple:
    return jax.jvp(derivative.reference, (*arrays,), (*map(ad.instantiate_zeros, tangents),))


def _derivative_transpose(cotangents: list, *arrays: Any, derivative: Derivative) -> list:
    point, changes = arrays[: len(derivative.point)], arrays[len(derivative.point) :]
    operation, inputs, outputs, transposed = vars(derivative).values()
    if not transposed:
        # Outputs after the first, such as batch norm's statistics, often have no gradient.
        used = [i for i, dy in enumerate(cotangents) if i == 0 or type(dy) is not ad.Zero]
        outputs, cotangents = tuple(outputs[i] for i in used), [cotangents[i] for i in used]
    opposite = Derivative(operation, inputs, outputs, not transposed)
    results = opposite.bind(*point, *map(ad.instantiate_zeros, cotangents))
    wanted = [dx if ad.is_undefined_primal(x) else None for x, dx in zip(changes, results)]
    return [None] * len(point) + wanted


def _derivative_results(derivative: Derivative) -> Shapes:
    return derivative.changes(of_inputs=derivative.transposed)


def _derivative_elsewhere(*arrays: Array, derivative: Derivative) -> list[Array]:
    return derivative.reference(*arrays)


_derivative_p = _primitive("derivative", _derivative_results)
mlir.register_lowering(_derivative_p, _derivative_lowering, platform="cpu")
mlir.register_lowering(_derivative_p, mlir.lower_fun(_derivative_elsewhere))
ad.primitive_jvps[_derivative_p] = _derivative_jvp
ad.primitive_transposes[_derivative_p] = _derivative_transpose
