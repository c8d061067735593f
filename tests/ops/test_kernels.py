"""Every kernel agrees with `lax`, in values and gradients, on random geometry and any tiling.

Set JAXCNN_TEST_SEEDS for a longer search.
"""

import os
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxcnn.ops import cpu
from jaxcnn.ops.cpu.activations import ACTIVATIONS
from jaxcnn.ops.cpu.codegen import compiler, target as targets
from jaxcnn.ops.cpu.codegen.emit import Vec, writing
from jaxcnn.ops.cpu.codegen.runtime import add_handler
from jaxcnn.ops.cpu.conv import convolution, planning
from jaxcnn.ops.cpu.operation import AGAIN
from jaxcnn.ops.geometry import place_window
from tests.ops import guarded

HOST = cpu.detect()
pytestmark = pytest.mark.skipif(not HOST or os.name == "nt", reason="needs vectors and mprotect")
ZEN_4 = {"triple": "x86_64-unknown-linux-gnu", "cpu": "znver4", "features": ""}
SEEDS = int(os.environ.get("JAXCNN_TEST_SEEDS", 8))


@pytest.fixture(params=["avx512", "avx2", "neon"])
def choose(request, monkeypatch, seed):
    """Generates for an instruction set and some threads. Gives a function that draws a choice.

    If this processor's vectors are shorter, LLVM makes each long one of several.
    """
    vectors = targets.INSTRUCTION_SETS[request.param][0]
    target = targets.Target(HOST.triple, HOST.cpu, HOST.features, *vectors, [1, 2, 3, 16][seed % 4])
    if request.param == "neon" and HOST.lanes != 4:
        if not (shutil.which("qemu-aarch64") and shutil.which("aarch64-linux-gnu-ld")):
            pytest.skip("needs qemu-user and binutils-aarch64-linux-gnu")
        target = replace(target, triple="aarch64-unknown-linux-gnu", cpu="neoverse-n1", features="")
    monkeypatch.setattr(targets, "detect", lambda: target)
    random = np.random.default_rng([seed, target.lanes])

    def any_tiling(geometry, target, purpose):
        own = np.random.default_rng(seed)
        algorithms = planning.algorithms(geometry, target)
        tilings = list(planning.tilings(algorithms[own.integers(len(algorithms))], purpose))
        tilings = [x for x in tilings if x.in_place and seed % 2] or tilings
        return tilings[own.integers(len(tilings))]

    monkeypatch.setattr(convolution, "choose", any_tiling)
    return lambda options: options[random.integers(len(options))]


def assert_agrees(operation, choose, ties=False, tolerance=5e-5):
    random = np.random.default_rng(choose(range(1000)))
    arrays = {name: np.float32(random.normal(size=x)) for name, x in operation.inputs.items()}
    if "w" in arrays:
        arrays["w"] /= np.sqrt(arrays["w"][..., 0].size)
    arrays["x"] = arrays["x"].round() if ties else arrays["x"]
    given = {f"d{x}": np.float32(random.normal(size=y)) for x, y in operation.outputs.items()}
    names = [name for name in arrays if name != "centre"]
    wanted = choose([names, names, names[1:] or names, names[:1]])

    @jax.jit
    def expected(arrays, given):
        varied = {name: arrays[name] for name in wanted}
        outputs, pull_back = jax.vjp(lambda own: operation.reference(arrays | own), varied)
        gradients = {
            f"d{x}": dx
            for x, dx in pull_back([given[f"d{x}"] for x in operation.outputs])[0].items()
        }
        return dict(zip(operation.outputs, outputs)) | gradients

    written = {x: y for x, y in (operation.outputs | operation.saved).items() if x != AGAIN}
    results = guarded.run(operation.source(operation.forward, operation.inputs, written), arrays)
    if operation.has_backward:
        known = arrays | results | given
        shapes = {name: array.shape for name, array in known.items()}
        gradients = {f"d{name}": operation.inputs[name] for name in wanted}
        results |= guarded.run(operation.source(operation.backward, shapes, gradients), known)
    for name, value in expected(arrays, given).items():
        if name in results:
            limit = tolerance * max(np.abs(value).max(), 1)
            np.testing.assert_allclose(
                results[name], value, 0, limit, err_msg=f"{name} {operation}"
            )


def random_scaling(choose, adds=False):
    return cpu.Scaling(choose([False, True]), choose([False, True]), adds, choose([*ACTIVATIONS]))


@pytest.mark.parametrize("kind", ["plain", "pointwise", "depthwise", "grouped"])
@pytest.mark.parametrize("seed", range(SEEDS))
def test_convolution(kind, choose):
    counts, maybe = [1, 3, 6, 16, 21, 32, 48, 64, 70, 96], [False, True]
    size = (1, 1) if kind == "pointwise" else (choose([1, 2, 3, 3, 5, 7, 9]), choose(range(1, 6)))
    stride = choose([(1, 1), (1, 1), (2, 2), (1, 3), (3, 2)])
    dilation = choose([(1, 1), (1, 1), (1, 1), (2, 3)])
    groups = {"depthwise": choose(counts[1:]), "grouped": choose([2, 3])}.get(kind, 1)
    channels, maps = (groups * (1 if kind == "depthwise" else choose(counts)) for _ in range(2))
    span = tuple((n - 1) * gap + 1 for n, gap in zip(size, dilation))
    shape = choose([1, 2, 5]), *(n + choose(range(6, 14)) for n in span), channels
    window = place_window(shape, span, stride, choose(["valid", "same", "same", ((2, 0), (1, 3))]))
    pool = choose([(2, 2), (3, 2)])
    ending = choose([{}, {}, {"shortcut": True}, {"max_pool": pool}, {"mean_pool": pool}])
    epilogue = cpu.Epilogue(choose(maybe), activation=choose([*ACTIVATIONS]), **ending)
    epilogue = choose([epilogue, epilogue, cpu.Epilogue()])
    operation = cpu.convolution(shape, window, size, dilation, groups, maps, epilogue)
    prologue = choose([None, random_scaling(choose)])
    if prologue and "max_pool" in ending:  # Flat stretches would make ties, which rounding breaks.
        prologue = replace(prologue, activation="silu")
    options = {"prologue": prologue, "measures": choose(maybe), "forks": choose(maybe)}
    assert_agrees(replace(operation, **options), choose)


def emulated_dot_pairs(a, b, addend):
    for operation, number in ("and", -0x10000), ("shl", 16):
        x, y = (Vec.from_bits(vector.bits().with_constant(operation, number)) for vector in (a, b))
        addend = x.fma(y, addend)
    return addend


@pytest.mark.parametrize("choose", ["avx512"], indirect=True)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_bfloat16_products(choose, monkeypatch):
    target, algorithms = replace(targets.host(), bfloat16=True), planning.algorithms
    monkeypatch.setattr(planning, "algorithms", lambda *arguments: algorithms(*arguments)[1:])
    groups = choose([1, 1, 2])
    channels, maps = (groups * choose([2, 7, 32, 45, 64, 96, 130]) for _ in range(2))
    shape = choose([1, 3, 4]), choose([1, 6, 7]), choose([1, 5, 8]), channels
    epilogue = choose([cpu.Epilogue(), cpu.Epilogue(bias=True, activation="gelu")])
    options = place_window(shape, 1, 1, "valid"), (1, 1), (1, 1), groups, maps, epilogue
    operation = cpu.convolution(shape, *options, bfloat16=True)

    monkeypatch.setattr(targets, "detect", lambda: replace(target, **ZEN_4))
    kernel = operation.source(operation.forward, operation.inputs, operation.outputs).kernel()
    with writing(kernel):
        add_handler(kernel, "handler", {})
    assert "dpbf16ps" in str(kernel) and compiler.machine_code(kernel)

    monkeypatch.setattr(targets, "detect", lambda: target)
    if not HOST.bfloat16:
        monkeypatch.setattr(Vec, "dot_pairs", emulated_dot_pairs)
    assert_agrees(operation, choose, tolerance=0.015)


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_pools_with_many_ties(choose, seed):
    size, stride = ((choose(range(1, 6)), choose(range(1, 5))) for _ in range(2))
    shape = choose([1, 3]), *(n + choose(range(9)) for n in size), choose(range(1, 40))
    window = place_window(shape, size, stride, choose(["valid", "same"]))
    prologue = choose([None, cpu.Scaling(shifts=True, activation="relu")])
    kind = [cpu.MaxPool, cpu.SumPool][seed % 2]
    assert_agrees(kind(shape, window, prologue), choose, ties=True)


@pytest.mark.parametrize("seed", range(SEEDS // 4))
def test_normalisation(choose):
    images, pixels, channels = choose([1, 3]), choose([2, 49, 1500]), choose(range(2, 100))
    shape, scaling = (images, pixels, channels), random_scaling(choose, choose([False, True]))
    rows = images * pixels, channels
    for operation in cpu.Scale(shape, scaling), cpu.GlobalMean(shape), cpu.Moments(rows):
        assert_agrees(operation, choose)
    assert_agrees(cpu.LayerNorm(rows, 1e-3), choose)
