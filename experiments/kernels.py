"""How near each kind of CPU kernel comes to the cores' peak, on layers of well-known networks."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from measuring import print_row, print_table_head, timed

import jaxcnn as jc
from jaxcnn.ops.cpu.codegen.emit import Variable, loop
from jaxcnn.ops.cpu.codegen.kernel import parallel
from jaxcnn.ops.cpu.codegen.target import host
from jaxcnn.ops.cpu.operation import Operation, Shapes, Views
from jaxcnn.ops.cpu.sums import total

BATCH, REPEATS = 16, 10
LAYERS = [  # each with the side and channels of its input
    ("Conv(64, 7, 2, 3)", 224, 3),
    ("Conv(64, 3, padding=1)", 56, 64),
    ("Conv(512, 3, padding=1)", 7, 512),
    ("Conv(128, 3, 2, 1)", 56, 64),
    ("Conv(128, 3, padding=2, dilation=2)", 28, 128),
    ("Conv(256, 3, padding=1, groups=8)", 28, 256),
    ("Conv(384, 1)", 14, 1536),
    ("Conv(96, 1)", 112, 16),
    ("Conv(96, 7, padding=3, groups=96)", 56, 96),
    ("Conv(144, 3, padding=1, groups=144)", 56, 144),
    ("BatchNorm(), Relu()", 56, 64),
    ("LayerNorm()", 56, 96),
    ("MaxPool(3, 2, 1)", 112, 64),
]


@dataclass(frozen=True)
class MultiplyAdds(Operation):
    """Nothing but independent multiply-adds in registers, on every core."""

    sums: int = 12
    steps: int = 10_000_000

    @property
    def inputs(self) -> Shapes:
        return {"x": (self.sums, host().lanes)}

    @property
    def outputs(self) -> Shapes:
        return {"y": (host().threads, host().lanes)}

    def forward(self, views: Views) -> None:
        for (task,) in parallel(host().threads):
            sums = [Variable(views["x"][row].load()) for row in range(self.sums)]
            for _ in loop(self.steps):
                for own in sums:
                    own.value = own.value.fma(0.5, 1)
            views["y"][task] = total([own.value for own in sums])


def seconds(function: Any, *arguments: Any) -> float:
    return min(timed(lambda: jax.block_until_ready(function(*arguments))) for _ in range(6))


def layer_seconds(model: jc.Layer, shape: tuple[int, ...], backward: bool) -> float:
    params, state = jc.init(model, jax.random.key(0), shape)
    x = jax.random.normal(jax.random.key(0), (BATCH, *shape))

    def repeated(params: Any, x: Array) -> Array:
        def step(_: Array, sample: Array) -> Array:
            # Each pass seems to depend on the one before, or XLA would run just one.
            own, images, _ = lax.optimization_barrier((params, x, sample))

            def forward(params: Any, inputs: Array = images) -> Array:
                return jc.apply(model, params, state, inputs, train=True)[0]

            results = forward(own)
            if backward:  # A first layer's inputs need no gradient.
                y, pull_back = jax.vjp(forward, own, *[images] * (shape[2] > 3))
                results = pull_back(y)
            return sample + sum(y.ravel()[0] for y in jax.tree.leaves(results))

        return lax.fori_loop(0, REPEATS, step, np.float32(0))

    return seconds(jax.jit(repeated), params, x) / REPEATS


def main() -> None:
    probe = MultiplyAdds()
    count = probe.sums * probe.steps * host().lanes * host().threads
    peak = count / seconds(lambda x: probe(x=x), np.ones(probe.inputs["x"], np.float32))
    print(f"{host().threads} cores of {host().cpu}; peak {2e-9 * peak:.0f} GFLOP/s\n")
    print_table_head("layer", "input", "forward", "with its gradients")
    for text, side, channels in LAYERS:
        model, shape, cells = jc.parse_model(text), (side, side, channels), []
        rows = jc.summarize(model, shape)
        floats = BATCH * (np.prod(shape) + np.prod(rows[-1].output_shape))
        for passes in 1, 3 if channels > 3 else 2:
            taken = layer_seconds(model, shape, backward=passes > 1)
            share = passes * BATCH * rows[0].multiply_adds / taken / peak
            cells.append(
                f"{share:.0%}" if share else f"{4e-9 * min(passes, 2) * floats / taken:.0f} GB/s"
            )
        print_row(f"`{text}`", f"{side}×{side}×{channels}", *cells)


if __name__ == "__main__":
    main()
