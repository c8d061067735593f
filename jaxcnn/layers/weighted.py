"""Convolutional and dense layers."""

from dataclasses import KW_ONLY, dataclass
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcnn.errors import ModelError
from jaxcnn.layers.base import Arrays, Key, Layer, Result, Shape, is_number, is_whole
from jaxcnn.ops import reference
from jaxcnn.ops.geometry import Padding, Size, Window, pair, place_window
from jaxcnn.ops.initializers import Initializer, draw_weights


@dataclass(frozen=True)
class Conv(Layer):
    """Slide `maps` filters of `size` over the image, each making one output map.

    `connections` says which input maps each filter reads: all of them (None), that many drawn
    at random (a number), or those in a table with one row of input numbers per output map.
    """

    maps: int
    size: Size
    stride: Size = 1
    padding: Padding = "valid"
    bias: bool = True
    _: KW_ONLY
    connections: int | tuple[tuple[int, ...], ...] | None = None
    initializer: Initializer = "glorot"
    init_scale: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_count("maps")
        self._require_size("size")
        self._require_size("stride")
        self._require_padding(self.padding)
        _require_weight_options(self)
        table = self.connections
        self._require(
            "connections",
            table is None or is_whole(table, 1) or _is_table(table, self.maps),
            f"None, a fan-in, or {self.maps} rows that each list some different input maps",
        )

    def init(self, key: Array, shape: Shape) -> tuple[Arrays, Arrays]:
        self.window((1, *shape))
        inputs = shape[-1]
        weight_key, table_key = jax.random.split(key)
        state = {} if self.connections is None else {"mask": self._mask(table_key, inputs)}
        density = self.connection_count(inputs) / (inputs * self.maps)
        params = _init_weights(self, weight_key, (*pair(self.size), inputs, self.maps), density)
        return self.prune(params, state), state

    def apply(self, params: Arrays, state: Arrays, x: Array, *, train: bool, key: Key) -> Result:
        w = self.prune(params, state)["w"].astype(x.dtype)
        return add_bias(params, reference.conv(x, w, self.window(x.shape))), state

    def window(self, shape: Shape) -> Window:
        return place_window(shape, self.size, self.stride, self.padding)

    def prune(self, params: Arrays, state: Arrays) -> Arrays:
        """The parameters with every absent connection at zero."""
        if self.connections is None:
            return params
        return {**params, "w": jnp.where(state["mask"][None, None] > 0, params["w"], 0)}

    def connection_count(self, inputs: int) -> int:
        """How many pairs of an input map and an output map have a kernel."""
        if isinstance(self.connections, tuple):
            return sum(map(len, self.connections))
        return (self.connections or inputs) * self.maps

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
    """y = x w + b, on each input flattened row by row."""

    units: int
    bias: bool = True
    _: KW_ONLY
    initializer: Initializer = "glorot"
    init_scale: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_count("units")
        _require_weight_options(self)

    def init(self, key: Array, shape: Shape) -> tuple[Arrays, Arrays]:
        return _init_weights(self, key, (prod(shape), self.units)), {}

    def apply(self, params: Arrays, state: Arrays, x: Array, *, train: bool, key: Key) -> Result:
        return add_bias(params, jax.lax.collapse(x, 1) @ params["w"].astype(x.dtype)), state


def add_bias(params: Arrays, x: Array) -> Array:
    return x + reference.per_channel(params["b"], x) if "b" in params else x


def _init_weights(layer: Conv | Dense, key: Array, shape: Shape, density: float = 1) -> Arrays:
    w = layer.init_scale * draw_weights(layer.initializer, key, shape, density)
    return {"w": w, "b": jnp.zeros(shape[-1])} if layer.bias else {"w": w}


def _require_weight_options(layer: Conv | Dense) -> None:
    layer._require("bias", isinstance(layer.bias, bool), "True or False")
    layer._require_choice("initializer", Initializer)
    layer._require("init_scale", is_number(layer.init_scale), "a number")


def _is_table(table: object, maps: int) -> bool:
    def is_row(row: object) -> bool:
        numbered = isinstance(row, tuple) and all(is_whole(entry, 0) for entry in row)
        return numbered and 0 < len(row) == len(set(row))  # type: ignore[arg-type,call-overload]

    return isinstance(table, tuple) and len(table) == maps and all(map(is_row, table))
