"""Choosing an algorithm and dividing the work, from the shapes alone so that results repeat."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from math import ceil, lcm, prod

from jaxcnn.ops.cpu.codegen.memory import round_up
from jaxcnn.ops.cpu.codegen.target import Target
from jaxcnn.ops.cpu.conv.algorithm import Algorithm, Geometry, Load
from jaxcnn.ops.cpu.conv.column_winograd import ColumnWinograd
from jaxcnn.ops.cpu.conv.depthwise import Depthwise
from jaxcnn.ops.cpu.conv.direct import Direct
from jaxcnn.ops.cpu.conv.winograd import Winograd
from jaxcnn.ops.cpu.product import best_panel

_LARGEST_WINOGRAD = 11  # pixels on a side of a filter; the code grows with it
# Estimates, in cycles.
_STAGE, _TASK = 2500, 300  # to share out a stage among threads; to begin a task or band
_SHARED_CACHE_FLOAT, _MEMORY_FLOAT = 0.15, 0.6  # to move one from beyond the core's own cache
_SHARED_CACHE = 2_000_000  # floats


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
    chunks: int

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
    def in_place(self) -> bool:
        """Whether the product writes straight to the result, which memory then takes meanwhile."""
        g, (down, across) = self.algorithm.geometry, self.algorithm.geometry.window
        if g.batch % self.images or down.count % self.rows or self.columns != across.count:
            return False
        if not self.purpose.backward:
            return self.purpose.pool == (1, 1) and g.maps % self.map_panel == 0
        is_pointwise = all((x.size, x.stride, x.count) == (1, 1, x.length) for x in g.window)
        is_whole = g.channels % self.block == self.block % self.channel_panel == 0
        return self.purpose.input_gradient and is_pointwise and is_whole


@cache
def choose(geometry: Geometry, target: Target, purpose: Purpose) -> Tiling:
    options = (x for way in algorithms(geometry, target) for x in tilings(way, purpose))
    return min(options, key=cycles)


def algorithms(geometry: Geometry, target: Target) -> list[Algorithm]:
    if geometry.depthwise:
        return [Depthwise(geometry, target)]
    taps = [ceil(size / slide.stride) for size, slide in zip(geometry.size, geometry.window)]
    ways: list[Algorithm] = [Direct(geometry, target)]
    if geometry.dilation == (1, 1) and max(taps) > 1 and max(geometry.size) <= _LARGEST_WINOGRAD:
        down, across = (slide.count for slide in geometry.window)
        tiles = sorted({(min(side, down), min(side, across)) for side in range(2, 7)})
        ways += [Winograd(geometry, target, tile) for tile in tiles]
        heights = sorted({rows for rows, _ in tiles}) if taps[0] > 1 else []
        ways += [ColumnWinograd(geometry, target, (rows, 1)) for rows in heights]
    return ways


def tilings(algorithm: Algorithm, purpose: Purpose) -> Iterator[Tiling]:
    geometry, target, height = (
        algorithm.geometry,
        algorithm.target,
        algorithm.geometry.window[0].count,
    )
    panels = [best_panel(target, count) for count in (geometry.channels, geometry.maps)]
    split, panel = (
        (geometry.channels, panels[0]) if purpose.backward else (geometry.maps, panels[1])
    )
    unit = lcm(algorithm.tile[0], purpose.pool[0])
    heights = [unit * part for part in _parts(ceil(height / unit))[:-1]]
    bands = [(1, rows) for rows in heights]
    bands += [(images, round_up(height, algorithm.tile[0])) for images in _parts(geometry.batch)]
    for block in [min(panel * part, split) for part in _parts(ceil(split / panel))][-6:]:
        others = geometry.groups * ceil(split / block)
        for images, rows in bands:
            # Neighbouring bands add to the same rows of the input's gradient, so one task has both.
            units = ceil(geometry.batch / images) * (
                1 if purpose.input_gradient else ceil(height / rows)
            )
            wanted = (
                [ceil(n * target.threads / others) for n in (1, 3, 8)] if purpose.backward else [1]
            )
            for chunks in sorted({min(units, count) for count in wanted}):
                yield Tiling(algorithm, purpose, images, rows, block, *panels, chunks)


def _parts(count: int) -> list[int]:
    """The sizes to try for nearly equal parts of `count`."""
    numbers = [n << power for n in (1, 3) for power in range(count.bit_length() + 1)]
    return sorted({ceil(count / n) for n in numbers} | {n for n in (2, 4, 7) if count % n == 0})


K = dict(stage=2500., task=300., copy=3., near=.5, l3=.15, mem=.6, l3size=2e6, heldw=2., pack=4., tail=.1, l1=0., stream=0., short=0., wino=1., col=1., sums=2., fix=2., left=0., back=1., cold=0.)


def cycles(tiling: Tiling) -> float:
    """An estimate of the time until the last thread is done."""
    algorithm, purpose, backward = tiling.algorithm, tiling.purpose, tiling.purpose.backward
    geometry, target = algorithm.geometry, algorithm.target

    def traffic(floats: float) -> float:
        """The cost of each float of so many, which are used again and again."""
        def beyond(size: float) -> float:
            return floats**2 / (floats**2 + size**2)
        return K["l1"] * beyond(8000) + K["l3"] * beyond(K["near"] * target.cache) + K["mem"] * beyond(K["l3size"])

    def spread(tasks: int, each: float) -> float:
        # Threads never run quite alike, and the last waits for part of a task.
        is_shared = min(tasks, target.threads) > 1
        return ceil(tasks / target.threads) * (each + K["task"]) + is_shared * (K["stage"] + each * K["tail"])

    channels = tiling.block if backward or geometry.depthwise else geometry.channels
    maps = tiling.block if not backward or geometry.depthwise else geometry.maps
    split = geometry.channels if backward else geometry.maps
    blocks = geometry.groups * ceil(split / tiling.block)
    pixels = tiling.images * tiling.rows * tiling.columns
    panels = (panel // target.lanes for panel in (tiling.channel_panel, tiling.map_panel))
    load = Load(pixels // prod(algorithm.tile), channels, maps, *panels)
    spans = (x.tiled(n).size for x, n in zip(geometry.window, (tiling.rows, tiling.columns)))
    inputs, outputs = tiling.images * prod(spans) * channels, pixels * round_up(maps, target.lanes)
    filters = (1 if geometry.depthwise else channels) * round_up(maps, target.lanes)
    packed, uses = filters * prod(algorithm.points), max(purpose.input_gradient + purpose.filter_gradient, 1)

    if backward:
        band = K["back"] * algorithm.backward_cycles(load, purpose.input_gradient, purpose.filter_gradient)
    else:
        band = algorithm.forward_cycles(load)
    band *= {"Winograd": K["wino"], "ColumnWinograd": K["col"]}.get(type(algorithm).__name__, 1)
    copied = uses * inputs + outputs - tiling.in_place * (inputs if backward else outputs)
    held = copied + algorithm.scratch(load, backward)
    band += K["copy"] * copied / target.lanes + K["heldw"] * held * traffic(held) + K["task"]
    band += K["stream"] * (uses * inputs + outputs) * traffic((uses * inputs + outputs) * blocks * tiling.bands)
    if tiling.block < split:
        sliced = (uses * inputs if backward else outputs) + geometry.depthwise * (outputs if backward else inputs)
        band += K["short"] * sliced / tiling.block * traffic(sliced * blocks * tiling.bands)
    # With one band, a panel of filters is packed just before its only use, and stays in the cache.
    packing = uses * filters / target.lanes * (K["pack"] * prod(geometry.size) + algorithm.filter_cycles())
    if purpose.packed:
        band, before = band + packed * traffic(held + packed), 0.0
    elif tiling.bands == 1:
        band, before = band + packing, 0.0
    else:
        band += K["fix"] * uses * packed * traffic(held + uses * packed)
        moved = (purpose.filter_gradient * tiling.chunks + (purpose.input_gradient or not backward)) * packed * blocks
        before = (blocks * packing + moved * (K["sums"] * traffic(moved) + K["cold"])) / target.threads + uses * K["stage"]
    if not backward:
        return before + spread(tiling.bands * blocks, band)
    unit = tiling.bands_in_image if purpose.input_gradient else 1
    return before + spread(tiling.chunks * blocks, ceil(tiling.bands / unit / tiling.chunks) * unit * band)
