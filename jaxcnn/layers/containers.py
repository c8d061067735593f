"""Layers made of other layers."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxcnn.errors import ModelError
from jaxcnn.layers.base import Layer
from jaxcnn.options import Rule, Switch


@dataclass(frozen=True, init=False)
class Container(Layer, abstract=True):
    """Feeds its input to each of its branches and joins what they give."""

    layers: tuple[Layer, ...]
    separable = True
    chained: ClassVar[bool] = False  # whether each branch takes the previous one's output instead

    def __init__(self, *layers: Layer) -> None:
        for layer in layers:
            if not isinstance(layer, Layer):
                name = type(self).__name__
                raise ModelError(f"{name} takes layers, as in {name}(Relu()), not {layer!r}.")
        object.__setattr__(self, "layers", layers)

    def branches(self) -> tuple[tuple[Layer, ...], ...]:
        return (self.layers,)

    def join(self, outputs: list[Array]) -> Array:
        return outputs[0]

    def _arguments(self) -> list[str]:
        return list(map(repr, self.layers))


class Sequential(Container):
    """Each of the `layers` takes the output of the one before it."""


@dataclass(frozen=True, init=False)
class Residual(Container):
    """y = layers(x) + x, or layers(x) + shortcut(x) where the layers change the shape."""

    shortcut: Annotated[Layer | None, Rule(lambda x: isinstance(x, Layer | None), "a layer")]

    def __init__(self, *layers: Layer, shortcut: Layer | None = None) -> None:
        super().__init__(*layers)
        object.__setattr__(self, "shortcut", shortcut)
        self.__post_init__()

    def branches(self) -> tuple[tuple[Layer, ...], ...]:
        return self.layers, () if self.shortcut is None else (self.shortcut,)

    def join(self, outputs: list[Array]) -> Array:
        body, shortcut = outputs
        if body.shape != shortcut.shape:
            raise ModelError(
                f"its layers give {body.shape[1:]} but its shortcut gives {shortcut.shape[1:]}; "
                'keep the size with padding="same", or project with '
                f"shortcut=Conv({body.shape[-1]}, 1, stride=...)"
            )
        return body + shortcut

    def _arguments(self) -> list[str]:
        shortcut = [] if self.shortcut is None else [f"shortcut={self.shortcut!r}"]
        return super()._arguments() + shortcut


class Parallel(Container):
    """Each of the `layers` is a branch; their outputs are joined along the channels."""

    def __init__(self, *layers: Layer) -> None:
        super().__init__(*layers)
        if not layers:
            raise ModelError("Parallel takes one branch or more.")

    def branches(self) -> tuple[tuple[Layer, ...], ...]:
        return tuple((layer,) for layer in self.layers)

    def join(self, outputs: list[Array]) -> Array:
        if len({output.shape[:-1] for output in outputs}) > 1:
            shapes = " and ".join(str(output.shape[1:]) for output in outputs)
            raise ModelError(f"its branches give {shapes}, but only their channels may differ")
        return jnp.concatenate(outputs, axis=-1)


class Gate(Container):
    """y = x · layers(x). If the `layers` give one number a map, that scales the whole map.

    Squeeze-and-excitation of 64 maps is
    `Gate(GlobalMeanPool(), Dense(16), Relu(), Dense(64), Sigmoid())`.
    """

    def branches(self) -> tuple[tuple[Layer, ...], ...]:
        return self.layers, ()

    def join(self, outputs: list[Array]) -> Array:
        gate, x = outputs
        gate = jnp.expand_dims(gate, range(1, 1 + x.ndim - gate.ndim))
        if gate.ndim != x.ndim or any(n not in (1, m) for n, m in zip(gate.shape[1:], x.shape[1:])):
            raise ModelError(f"its layers give {outputs[0].shape[1:]}, which cannot scale that")
        return x * gate


@dataclass(frozen=True, init=False)
class PoolStages(Container):
    """Run the `stages` one after another, and give the mean of every map of each one's output.

    With `deviations`, each stage's means are followed by its maps' standard deviations.
    """

    deviations: Switch
    chained = True

    def __init__(self, *stages: Layer, deviations: bool = False) -> None:
        super().__init__(*stages)
        object.__setattr__(self, "deviations", deviations)
        self.__post_init__()
        if not stages:
            raise ModelError("PoolStages takes one stage or more.")

    def branches(self) -> tuple[tuple[Layer, ...], ...]:
        return tuple((layer,) for layer in self.layers)

    def join(self, outputs: list[Array]) -> Array:
        pooled = []
        for maps in outputs:
            if maps.ndim != 4:
                raise ModelError(f"each stage must give maps, but one gives {maps.shape[1:]}")
            pooled.append(mean := maps.mean((1, 2)))
            if self.deviations:  # The floor keeps the gradient of a constant map finite.
                pooled.append(jnp.sqrt(jnp.square(maps - mean[:, None, None]).mean((1, 2)) + 1e-6))
        return jnp.concatenate(pooled, axis=-1)

    def _arguments(self) -> list[str]:
        return super()._arguments() + ["deviations=True"] * self.deviations
