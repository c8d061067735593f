"""What every way to convolve a band has in common."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from jaxcnn.ops.cpu.codegen.memory import Span, View
from jaxcnn.ops.cpu.codegen.target import Target
from jaxcnn.ops.geometry import Slide, Window

# For each panel, which is a few vectors of columns: those columns, and the weights that are theirs.
Panels = Iterable[tuple[Span, View]]


@dataclass(frozen=True)
class Geometry:
    """A depthwise convolution counts as one group, whose maps each read their own channel."""

    batch: int
    window: Window
    size: tuple[int, int]
    dilation: tuple[int, int]
    groups: int
    channels: int  # in a group
    maps: int  # in a group
    depthwise: bool
    bfloat16: bool  # whether the factors may be rounded to that type

    @property
    def is_pointwise(self) -> bool:
        """Whether each output pixel reads just the input pixel in its place."""
        return all(x == Slide(x.length, 1, 1, 0, x.length) for x in self.window)

    @property
    def filter_channels(self) -> int:
        return 1 if self.depthwise else self.channels


class Load(NamedTuple):
    """The size of one task's work on one band, for estimates. Panels are counted in vectors."""

    tiles: int
    channels: int
    maps: int
    channel_panel: int
    map_panel: int


@dataclass(frozen=True)
class Algorithm:
    """Bands are (images, rows, columns, channels), and hold their padding."""

    geometry: Geometry
    target: Target
    tile: tuple[int, int] = (1, 1)  # the outputs that are computed together
    transforms_filters: ClassVar[bool] = False

    @property
    def points(self) -> tuple[int, int]:
        """The rows and columns of a filter, as it is multiplied."""
        return self.geometry.size

    def packed_depth(self, depth: int) -> int:
        return depth

    def transform_filters(self, target: View, source: View) -> None:
        """From (rows, columns, depth, panel) to the form in which they are multiplied."""
        raise NotImplementedError

    def forward(self, y: View, x: View, filters: Panels) -> None:
        raise NotImplementedError

    def transform_outputs(self, dy: View) -> View:
        """The band of the outputs' gradient, in the form that the next two methods take."""
        return dy

    def input_gradient(self, dx: View, dy: View, filters: Panels) -> None:
        """The columns of these `filters` are channels."""
        raise NotImplementedError

    def filter_gradient(self, sums: Panels, x: View, dy: View, add: bool) -> None:
        raise NotImplementedError

    def forward_cycles(self, load: Load) -> float:
        raise NotImplementedError

    def backward_cycles(self, load: Load, inputs: bool, filters: bool) -> float:
        """For the gradients of the `inputs` and of the `filters`, if they are wanted."""
        raise NotImplementedError

    @property
    def filter_cycles(self) -> float:
        """To transform one vector of filters."""
        return 0

    def scratch(self, load: Load, backward: bool) -> int:
        """The floats that it needs beside the bands."""
        return 0

    def windows(self, band: View, outputs: View) -> View:
        """A view of (images, rows, columns, window's rows, window's columns, channels)."""
        images, *sides, channels = band.axes
        steps = [stride for _, stride in sides]
        window, size, dilation = self.geometry.window, self.geometry.size, self.geometry.dilation
        places = [(n, x.stride * step) for n, x, step in zip(outputs.shape[1:3], window, steps)]
        taps = [(n, gap * step) for n, gap, step in zip(size, dilation, steps)]
        return band.with_axes(images, *places, *taps, channels)
