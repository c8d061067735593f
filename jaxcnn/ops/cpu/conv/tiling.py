"""How a convolution's work is divided into tasks."""

from dataclasses import dataclass
from math import ceil

from jaxcnn.ops.cpu.codegen.memory import round_up
from jaxcnn.ops.cpu.conv.algorithm import Algorithm


@dataclass(frozen=True)
class Purpose:
    """What a kernel computes. Without a gradient of either kind, it is the forward pass."""

    pool: tuple[int, int]  # whose windows a band must not cut
    packed: bool = False  # whether the filters were packed beforehand
    input_gradient: bool = False
    filter_gradient: bool = False

    @property
    def backward(self) -> bool:
        return self.input_gradient or self.filter_gradient

    @property
    def passes(self) -> int:
        """How many products of the forward pass's size it takes."""
        return max(self.input_gradient + self.filter_gradient, 1)


@dataclass(frozen=True)
class Tiling:
    """A band is some whole `images`, or some `rows` of one image's outputs.

    A forward task makes a `block` of one band's maps. A backward task takes a `block` of the
    channels through a chunk of the bands, and keeps its own sum of the filters' gradient.
    """

    algorithm: Algorithm
    purpose: Purpose
    images: int
    rows: int
    block: int
    channel_panel: int
    map_panel: int
    chunks: int = 1

    @property
    def columns(self) -> int:
        return round_up(self.algorithm.geometry.window[1].count, self.algorithm.tile[1])

    @property
    def bands_in_image(self) -> int:
        return ceil(self.algorithm.geometry.window[0].count / self.rows)

    @property
    def bands(self) -> int:
        return ceil(self.algorithm.geometry.batch / self.images) * self.bands_in_image

    @property
    def bands_together(self) -> int:
        """An image's bands add to the same rows of the inputs' gradient, so one task takes all."""
        return self.bands_in_image if self.purpose.input_gradient else 1

    @property
    def in_place(self) -> bool:
        """Whether the product writes straight to the result, which memory then takes meanwhile."""
        g, (down, across) = self.algorithm.geometry, self.algorithm.geometry.window
        if g.batch % self.images or down.count % self.rows or self.columns != across.count:
            return False
        if not self.purpose.backward:
            return self.purpose.pool == (1, 1) and g.maps % self.map_panel == 0
        is_whole = g.channels % self.block == self.block % self.channel_panel == 0
        return self.purpose.input_gradient and g.is_pointwise and is_whole
