"""What every layer is: hyperparameters, and two pure functions."""

from dataclasses import MISSING, dataclass, fields
from typing import Annotated, Any, ClassVar

import jax
from jax import Array

from jaxcnn.errors import ModelError
from jaxcnn.ops import geometry
from jaxcnn.options import Rule, check_fields, is_whole

Arrays = dict[str, Array]
Shape = tuple[int, ...]
Key = Array | None  # for random draws, if the caller gave one
Result = tuple[Array, Arrays]  # the outputs and the new state

BUILT_IN: dict[str, type[Layer]] = {}  # the layers that the notation knows, by name


@dataclass(frozen=True)
class Layer:
    """The base of all layers. Your own is a frozen dataclass that defines `apply`:

    >>> @dataclass(frozen=True)
    ... class Scale(Layer):
    ...     factor: float
    ...
    ...     def apply(self, params, state, x, *, train, key):
    ...         return self.factor * x, state
    >>> Scale(0.5)
    Scale(0.5)
    """

    # Whether it treats each image by itself, draws no random numbers and keeps its state as it is.
    # If every layer does, a large batch can be trained in parts.
    separable: ClassVar[bool] = False

    def init(self, key: Array, shape: Shape) -> tuple[Arrays, Arrays]:
        """Draw from `key` the parameters and the untrained state, for one input of `shape`."""
        return {}, {}

    def apply(self, params: Arrays, state: Arrays, x: Array, *, train: bool, key: Key) -> Result:
        """The outputs for the NHWC batch `x`, and the new state.

        `params` and `state` are as from `init`. A random `key` is sure to be given only if `train`.
        """
        raise ModelError("it defines no apply(self, params, state, x, *, train, key)")

    def multiply_adds(self, input_shape: Shape, output_shape: Shape) -> int | None:
        """The cost of one image of `input_shape` to `output_shape`; None to have it counted."""
        return None

    def parameter_count(self, params: Arrays, input_shape: Shape) -> int:
        """How many of the numbers in `params` are in use, for inputs of `input_shape`."""
        return sum(array.size for array in jax.tree.leaves(params))

    def constrain(self, params: Arrays, state: Arrays) -> Arrays:
        """The `params` to keep after an update, given the layer's `state`."""
        return params

    def __post_init__(self) -> None:
        # A layer is a key in jit's cache and is saved as its repr, so it holds plain literals.
        check_fields(self, ModelError, f"{type(self).__name__}: ")

    def __init_subclass__(cls, abstract: bool = False) -> None:
        # `dataclass` writes a repr of its own unless the class already has one.
        cls.__repr__ = Layer.__repr__  # type: ignore[method-assign]
        if not cls.__module__.startswith("jaxcnn.layers."):
            cls.separable = vars(cls).get("separable", False)  # It may override anything.
        elif not abstract:
            BUILT_IN[cls.__name__] = cls

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._arguments())})"

    def _arguments(self) -> list[str]:
        arguments = []
        for field in fields(self):
            value = getattr(self, field.name)
            if field.default is field.default_factory is MISSING and not field.kw_only:
                arguments.append(repr(value))
            elif field.init and value != field.default:
                arguments.append(f"{field.name}={value!r}")
        return arguments


class Function(Layer, abstract=True):
    """A layer with no arrays and no random draws: a fixed function of each image."""

    separable = True

    def function(self, x: Array) -> Array:
        raise NotImplementedError

    def apply(self, params: Arrays, state: Arrays, x: Array, *, train: bool, key: Key) -> Result:
        return self.function(x), state


def _both_axes(value: Any) -> tuple:
    return value if isinstance(value, tuple) and len(value) == 2 else (value,)


def _is_size(value: Any, least: int = 1) -> bool:
    return all(is_whole(side, least) for side in _both_axes(value))


def _is_padding(value: Any) -> bool:
    return value in ("valid", "same") or all(_is_size(side, 0) for side in _both_axes(value))


_SIZES = "a whole number from 1 to 2 billion, or a pair (rows, columns) of them"
_PADDINGS = '"valid", "same", a number, (rows, columns) or ((top, bottom), (left, right))'
Size = Annotated[geometry.Size, Rule(_is_size, _SIZES)]
Padding = Annotated[geometry.Padding, Rule(_is_padding, _PADDINGS)]
