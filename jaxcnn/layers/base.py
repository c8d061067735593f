"""What every layer is: hyperparameters, and two pure functions."""

from dataclasses import MISSING, dataclass, fields
from typing import Any, get_args

import numpy as np
from jax import Array

from jaxcnn.errors import ModelError

Arrays = dict[str, Array]
Shape = tuple[int, ...]
Key = Array | None  # for random draws, if the caller gave one
Result = tuple[Array, Arrays]  # the outputs and the new state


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

    def init(self, key: Array, shape: Shape) -> tuple[Arrays, Arrays]:
        """The trainable parameters and the untrained state, for one input of this `shape`."""
        return {}, {}

    def apply(self, params: Arrays, state: Arrays, x: Array, *, train: bool, key: Key) -> Result:
        """The outputs for the batch `x`, and the new state."""
        raise ModelError("it defines no apply(self, params, state, x, *, train, key)")

    def __post_init__(self) -> None:
        # A layer is a key in jit's cache and is saved as its repr, so it holds plain literals.
        for field in fields(self):
            object.__setattr__(self, field.name, _literal(getattr(self, field.name)))

    def __init_subclass__(cls) -> None:
        # `dataclass` writes a repr of its own unless the class already has one.
        cls.__repr__ = Layer.__repr__  # type: ignore[method-assign]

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

    def _require(self, name: str, holds: bool, expected: str) -> None:
        if not holds:
            value = getattr(self, name)
            raise ModelError(f"{type(self).__name__}: {name} must be {expected}, not {value!r}.")

    def _require_count(self, name: str) -> None:
        self._require(name, is_whole(getattr(self, name), 1), "a whole number from 1 up")

    def _require_size(self, name: str) -> None:
        expected = "a whole number from 1 up, or a pair (rows, columns) of them"
        self._require(name, _is_size(getattr(self, name), 1), expected)

    def _require_padding(self, value: Any) -> None:
        sides = value if isinstance(value, tuple) and len(value) == 2 else (value,)
        holds = value in ("valid", "same") or all(_is_size(side, 0) for side in sides)
        expected = '"valid", "same", a number, (rows, columns) or ((top, bottom), (left, right))'
        self._require("padding", holds, expected)

    def _require_choice(self, name: str, choices: Any) -> None:
        names = get_args(choices)
        self._require(name, getattr(self, name) in names, f"one of {', '.join(map(repr, names))}")


class Function(Layer):
    """A layer with no arrays and no random draws: a fixed function of each image."""

    def function(self, x: Array) -> Array:
        raise NotImplementedError

    def apply(self, params: Arrays, state: Arrays, x: Array, *, train: bool, key: Key) -> Result:
        return self.function(x), state


def is_whole(value: Any, least: int) -> bool:
    return type(value) is int and value >= least


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and bool(np.isfinite(value))


def _is_size(value: Any, least: int) -> bool:
    sides = value if isinstance(value, tuple) and len(value) == 2 else (value,)
    return all(is_whole(side, least) for side in sides)


def _literal(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(_literal, value)) if isinstance(value, list | tuple | range) else value
