"""Choosing an algorithm and a tiling, from the shapes alone so that results can be repeated."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from math import ceil, lcm, prod

from jaxcnn.ops.cpu.codegen.memory import round_up
from jaxcnn.ops.cpu.codegen.target import Target
from jaxcnn.ops.cpu.conv.algorithm import Algorithm, Geometry, Load
from jaxcnn.ops.cpu.conv.bfloat16 import Bfloat16
from jaxcnn.ops.cpu.conv.column_winograd import ColumnWinograd
from jaxcnn.ops.cpu.conv.depthwise import Depthwise
from jaxcnn.ops.cpu.conv.direct import Direct
from jaxcnn.ops.cpu.conv.tiling import Purpose, Tiling
from jaxcnn.ops.cpu.conv.winograd import Winograd
from jaxcnn.ops.cpu.product import best_panel

_LARGEST_WINOGRAD = 11  # pixels on a side of a filter; the code grows with it

# Costs in cycles, fitted to timings of many tilings on a Zen 3 core.
_STAGE = 5000  # to share out a stage between two threads
_BAND = 30  # to begin one
_COPY = 1.3  # for a vector that goes into or out of a band
_PACK = 12  # for a vector of filters
_HAND_OVER = 1.4  # for a float of packed filters or their sums, which passes between threads
_MISSES = 0.035, 0.3, 3.5  # for a float that falls out of each level of the cache
_IN_ORDER = 0.08  # the fraction of a miss that is felt if the core can read ahead
_BREAK = 32  # floats' worth, for each jump in a pass through memory
_FIRST_CACHE, _LAST_CACHE = 8000, 6_500_000  # floats


@cache
def choose(geometry: Geometry, target: Target, purpose: Purpose) -> Tiling:
    options = (x for way in algorithms(geometry, target) for x in tilings(way, purpose))
    return min(options, key=cycles)


def algorithms(geometry: Geometry, target: Target) -> list[Algorithm]:
    if geometry.depthwise:
        return [Depthwise(geometry, target)]
    if geometry.bfloat16 and target.bfloat16 and geometry.is_pointwise:
        return [Direct(geometry, target), Bfloat16(geometry, target)]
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
    g, target = algorithm.geometry, algorithm.target
    channel_panel, map_panel = best_panel(target, g.channels), best_panel(target, g.maps)
    split, panel = (g.channels, channel_panel) if purpose.backward else (g.maps, map_panel)
    height, unit = g.window[0].count, lcm(algorithm.tile[0], purpose.pool[0])
    bands = [(1, unit * part) for part in _parts(ceil(height / unit))[:-1]]
    bands += [(images, round_up(height, algorithm.tile[0])) for images in _parts(g.batch)]
    for block in [min(panel * part, split) for part in _parts(ceil(split / panel))][-8:]:
        wanted = target.threads / (g.groups * ceil(split / block))
        for images, rows in bands:
            yield (one := Tiling(algorithm, purpose, images, rows, block, channel_panel, map_panel))
            if purpose.backward:
                most = one.bands // one.bands_together
                counts = {min(most, ceil(n * wanted)) for n in (1, 3, 8)} - {1}
                yield from (replace(one, chunks=count) for count in sorted(counts))


def _parts(count: int) -> list[int]:
    """The sizes to try for nearly equal parts of `count`."""
    numbers = [n << power for n in (1, 3) for power in range(count.bit_length() + 1)]
    return sorted({ceil(count / n) for n in numbers} | {n for n in (2, 4, 7) if count % n == 0})


def cycles(tiling: Tiling) -> float:
    """An estimate of the time until the last thread is done."""
    algorithm, purpose, backward = tiling.algorithm, tiling.purpose, tiling.purpose.backward
    geometry, target = algorithm.geometry, algorithm.target

    def miss(floats: float) -> float:
        """The cost of reading again one of so many floats."""
        levels = zip((_FIRST_CACHE, target.cache, _LAST_CACHE), _MISSES)
        return sum(cost / (1 + (size / floats) ** 2) for size, cost in levels)

    split = geometry.channels if backward else geometry.maps
    channels = tiling.block if backward or geometry.depthwise else geometry.channels
    maps = tiling.block if not backward or geometry.depthwise else geometry.maps
    blocks, bands = geometry.groups * ceil(split / tiling.block), tiling.bands
    pixels, passes = tiling.images * tiling.rows * tiling.columns, purpose.passes
    panels = tiling.channel_panel // target.lanes, tiling.map_panel // target.lanes
    load = Load(pixels // prod(algorithm.tile), channels, maps, *panels)

    # One band of one block: its arithmetic, and its floats' way through the caches.
    down, across = geometry.window
    read = tiling.images * down.span(tiling.rows) * across.span(tiling.columns) * channels
    inputs, outputs = passes * read, pixels * round_up(maps, target.lanes)
    copied = inputs + outputs - tiling.in_place * (read if backward else outputs)
    held = copied + algorithm.scratch(load, backward)
    band = _BAND + _COPY * copied / target.lanes + held * miss(held)
    if backward:
        band += algorithm.backward_cycles(load, purpose.input_gradient, purpose.filter_gradient)
    else:
        band += algorithm.forward_cycles(load)
    if not geometry.depthwise:  # Each panel reads the band again.
        band += _IN_ORDER / 2 * held * miss(held) * maps / tiling.map_panel
    sliced = inputs + outputs if geometry.depthwise else inputs if backward else outputs
    moved = inputs + outputs + (tiling.block < split) * sliced / tiling.block * _BREAK
    band += _IN_ORDER * moved * miss((inputs + outputs) * blocks * bands)

    # The filters are packed by each task if there is one band, or else in stages of their own.
    filters = (1 if geometry.depthwise else channels) * round_up(maps, target.lanes)
    of_vector = _PACK * prod(geometry.size) + algorithm.filter_cycles
    packing = passes * filters / target.lanes * of_vector
    packed, stages = filters * prod(algorithm.points), 0.0
    if bands == 1 and not purpose.packed:
        band += packing
    else:
        band += _IN_ORDER * passes * packed * miss(held + passes * packed)
        copies = passes + purpose.filter_gradient * (tiling.chunks - 1)
        stages = blocks * (packing + _HAND_OVER * copies * packed) / target.threads
        stages += passes * _STAGE

    unit = tiling.bands_together
    tasks = blocks * (tiling.chunks if backward else bands)
    task = band * ceil(bands / unit / tiling.chunks) * unit if backward else band
    # Threads never run quite alike, so the last is late by part of a task.
    threads = min(tasks, target.threads)
    waiting = _STAGE * (threads / 2) ** 0.5 + task / 20 if threads > 1 else 0
    return (not purpose.packed) * stages + ceil(tasks / target.threads) * task + waiting
