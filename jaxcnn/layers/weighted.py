"""Convolutional and dense layers."""

from dataclasses import KW_ONLY, dataclass
from math import prod
from typing import Annotated, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcnn.errors import ModelError
from jaxcnn.layers.base import Arrays, Key, Layer, Padding, Result, Shape, Size
from jaxcnn.ops import reference
from jaxcnn.ops.geometry import Window, pair, place_window
from jaxcnn.ops.initializers import Initializer, draw_weights
from jaxcnn.options import Count, Number, Switch, is_whole, one_of

_Initializer = Annotated[Initializer, one_of(*get_args(Initializer))]


@dataclass(frozen=True)
class Conv(Layer):
    """Slide filters over the image, each making one output map.

    Args:
        maps: The number of filters.
        size: A filter's side, or its (rows, columns).
        stride: How many pixels the filter moves at a time.
        padding: "valid", "same", or the number of zeros to add around the image.
        bias: Whether to add a learned number to each map.
        groups: Splits the input and output maps into so many groups that do not mix. As many as
            there are input maps make a depthwise convolution.
        dilation: How many pixels apart a filter's taps are.
        connections: Which input maps each filter reads: all (None), so many drawn at random, or
            those in a table that has a row of input numbers for each filter.
        initializer: The distribution of the initial weights.
        init_scale: A factor on the initial weights.
    """

    maps: Count
    size: Size
    stride: Size = 1
    padding: Padding = "valid"
    bias: Switch = True
    _: KW_ONLY
    groups: Count = 1
    dilation: Size = 1
    connections: int | tuple[tuple[int, ...], ...] | None = None
    initializer: _Initializer = "glorot"
    init_scale: Number = 1.0
    separable = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.maps % self.groups:
            raise ModelError(f"Conv: {self.maps} maps do not divide into {self.groups} groups.")
        if self.groups > 1 and (self.connections or self.initializer == "identity"):
            raise ModelError("Conv: groups cannot have connections or the identity initializer.")
        table = self.connections
        if not (table is None or is_whole(table, 1) or _is_table(table, self.maps)):
            raise ModelError(
                f"Conv: connections must be None, a fan-in, or {self.maps} rows that each list "
                f"some different input maps, not {table!r}."
            )

    def init(self, key: Array, shape: Shape) -> tuple[Arrays, Arrays]:
        self.window((1, *shape))
        if (inputs := shape[-1]) % self.groups:
            raise ModelError(f"its {inputs} input maps do not divide into {self.groups} groups")
        weight_key, table_key = jax.random.split(key)
        state = {} if self.connections is None else {"mask": self._mask(table_key, inputs)}
        kernel = (*pair(self.size), inputs // self.groups, self.maps)
        params = _init_weights(self, weight_key, kernel, self._weight_count(inputs) / prod(kernel))
        return self.constrain(params, state), state

    def apply(self, params: Arrays, state: Arrays, x: Array, *, train: bool, key: Key) -> Result:
        w = self.constrain(params, state)["w"].astype(x.dtype)
        y = reference.conv(x, w, self.window(x.shape), self.groups, self.dilation)
        return add_bias(params, y), state

    def window(self, shape: Shape) -> Window:
        rows, columns = ((n - 1) * gap + 1 for n, gap in zip(pair(self.size), pair(self.dilation)))
        return place_window(shape, (rows, columns), self.stride, self.padding)

    def constrain(self, params: Arrays, state: Arrays) -> Arrays:
        """Zero the absent connections, which an optimiser that mixes weights may have moved."""
        if self.connections is None:
            return params
        return {**params, "w": jnp.where(state["mask"][None, None] > 0, params["w"], 0)}

    def multiply_adds(self, input_shape: Shape, output_shape: Shape) -> int:
        return self._weight_count(input_shape[-1]) * prod(output_shape[:-1])

    def parameter_count(self, params: Arrays, input_shape: Shape) -> int:
        return self._weight_count(input_shape[-1]) + self.bias * self.maps

    def _weight_count(self, inputs: int) -> int:
        table = self.connections
        pairs = sum(map(len, table)) if isinstance(table, tuple) else (table or inputs) * self.maps
        return pairs // self.groups * prod(pair(self.size))

    def _mask(self, key: Array, inputs: int) -> Array:
        """An (inputs, maps) matrix of ones and zeros."""
        table = self.connections
        needed = max(map(max, table)) + 1 if isinstance(table, tuple) else table or 0
        if needed > inputs:
            raise ModelError(f"its connections need {needed} input maps, counted from 0")
        if isinstance(table, tuple):
            return jnp.array(np.transpose([np.isin(range(inputs), row) for row in table]), float)
        # Each input is first offered to one map, so that none goes unread if that can be helped.
        offered = jax.nn.one_hot(jnp.arange(inputs) % self.maps, self.maps)
        ranks = (jax.random.uniform(key, offered.shape) - offered).argsort(0).argsort(0)
        return (ranks < needed).astype(float)


@dataclass(frozen=True)
class Dense(Layer):
    """y = x w + b, from each flattened input to `units` outputs.

    `bias`, `initializer` and `init_scale` are as for `Conv`.
    """

    units: Count
    bias: Switch = True
    _: KW_ONLY
    initializer: _Initializer = "glorot"
    init_scale: Number = 1.0
    separable = True

    def init(self, key: Array, shape: Shape) -> tuple[Arrays, Arrays]:
        return _init_weights(self, key, (prod(shape), self.units)), {}

    def apply(self, params: Arrays, state: Arrays, x: Array, *, train: bool, key: Key) -> Result:
        return add_bias(params, jax.lax.collapse(x, 1) @ params["w"].astype(x.dtype)), state


def add_bias(params: Arrays, x: Array) -> Array:
    return x + reference.per_channel(params["b"], x) if "b" in params else x


def _init_weights(layer: Conv | Dense, key: Array, shape: Shape, density: float = 1) -> Arrays:
    w = layer.init_scale * draw_weights(layer.initializer, key, shape, density)
    return {"w": w, "b": jnp.zeros(shape[-1])} if layer.bias else {"w": w}


def _is_table(table: object, maps: int) -> bool:
    def is_row(row: object) -> bool:
        numbered = isinstance(row, tuple) and all(is_whole(entry, 0) for entry in row)
        return numbered and 0 < len(row) == len(set(row))  # type: ignore[arg-type,call-overload]

    return isinstance(table, tuple) and len(table) == maps and all(map(is_row, table))
