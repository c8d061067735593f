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


@cache
def choose(geometry: Geometry, target: Target, purpose: Purpose) -> Tiling:
    tilings = (
        x for algorithm in _algorithms(geometry, target) for x in _tilings(algorithm, purpose)
    )
    return min(tilings, key=lambda tiling: cycles(tiling, purpose))


def _algorithms(geometry: Geometry, target: Target) -> list[Algorithm]:
    if geometry.depthwise:
        return [Depthwise(geometry, target)]
    taps = [ceil(size / slide.stride) for size, slide in zip(geometry.size, geometry.window)]
    algorithms: list[Algorithm] = [Direct(geometry, target)]
    if geometry.dilation == (1, 1) and max(taps) > 1 and max(geometry.size) <= _LARGEST_WINOGRAD:
        down, across = (slide.count for slide in geometry.window)
        tiles = sorted({(min(side, down), min(side, across)) for side in range(2, 7)})
        algorithms += [Winograd(geometry, target, tile) for tile in tiles]
        heights = sorted({rows for rows, _ in tiles}) if taps[0] > 1 else []
        algorithms += [ColumnWinograd(geometry, target, (rows, 1)) for rows in heights]
    return algorithms


def _tilings(algorithm: Algorithm, purpose: Purpose) -> Iterator[Tiling]:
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
                [ceil(n * target.threads / others) for n in (1, 4)] if purpose.backward else [1]
            )
            for chunks in sorted({min(units, count) for count in wanted}):
                yield Tiling(algorithm, images, rows, block, *panels, chunks)


def _parts(count: int) -> list[int]:
    """The sizes to try for nearly equal parts of `count`."""
    numbers = [n << power for n in (1, 3) for power in range(count.bit_length() + 1)]
    return sorted({ceil(count / n) for n in numbers} | {n for n in (1, 2, 4) if n < count})


def cycles(tiling: Tiling, purpose: Purpose) -> float:
    """An estimate of the time until the last thread is done."""
    algorithm, backward = tiling.algorithm, purpose.backward
    geometry, target = algorithm.geometry, algorithm.target

    def traffic(floats: float) -> float:
        """To pass once through so many floats, which are used again and again."""
        near, far = (max(floats - size, 0) for size in (target.cache / 2, _SHARED_CACHE))
        return min(2 * near, floats) * _SHARED_CACHE_FLOAT + min(2 * far, floats) * _MEMORY_FLOAT

    def spread(tasks: int, each: float) -> float:
        # Threads never run quite alike, and the last waits for part of a task.
        is_shared = min(tasks, target.threads) > 1
        return ceil(tasks / target.threads) * (each + _TASK) + is_shared * (_STAGE + each / 10)

    channels = tiling.block if backward or geometry.depthwise else geometry.channels
    maps = tiling.block if not backward or geometry.depthwise else geometry.maps
    blocks = geometry.groups * ceil(
        (geometry.channels if backward else geometry.maps) / tiling.block
    )
    pixels = tiling.images * tiling.rows * tiling.columns
    panels = (panel // target.lanes for panel in (tiling.channel_panel, tiling.map_panel))
    load = Load(pixels // prod(algorithm.tile), channels, maps, *panels)
    spans = (x.tiled(n).size for x, n in zip(geometry.window, (tiling.rows, tiling.columns)))
    inputs, outputs = tiling.images * prod(spans) * channels, pixels * round_up(maps, target.lanes)
    filters = (1 if geometry.depthwise else channels) * round_up(maps, target.lanes)
    packed, uses = (
        filters * prod(algorithm.points),
        max(purpose.input_gradient + purpose.filter_gradient, 1),
    )

    if backward:
        band = algorithm.backward_cycles(load, purpose.input_gradient, purpose.filter_gradient)
    else:
        band = algorithm.forward_cycles(load)
    held = uses * inputs + outputs + algorithm.scratch(load, backward)
    band += 3 * (uses * inputs + outputs) / target.lanes + 2 * traffic(held) + _TASK
    # With one band, a panel of filters is packed just before its only use, and stays in the cache.
    packing = uses * filters / target.lanes * (4 * prod(geometry.size) + algorithm.filter_cycles())
    if purpose.packed:
        band, before = band + traffic(held + packed) - traffic(held), 0.0
    elif tiling.bands == 1:
        band, before = band + packing, 0.0
    else:
        band += traffic(held + uses * packed) - traffic(held)
        sums = purpose.filter_gradient * tiling.chunks * packed * blocks
        moving = traffic(blocks * packed) + 2 * traffic(sums) + 2 * sums / target.lanes
        before = (blocks * packing + moving) / target.threads + uses * _STAGE
    if not backward:
        return before + spread(tiling.bands * blocks, band)
    unit = tiling.bands_in_image if purpose.input_gradient else 1
    return before + spread(
        tiling.chunks * blocks, ceil(tiling.bands / unit / tiling.chunks) * unit * band
    )
