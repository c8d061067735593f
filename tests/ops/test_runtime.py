"""The kernels inside XLA: its C interface, threads, special values, huge arrays and the cache."""

import ctypes
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcnn as jc
from jaxcnn.ops import cpu
from jaxcnn.ops.cpu.activations import ACTIVATIONS
from jaxcnn.ops.cpu.codegen import target as targets, xla_api
from jaxcnn.ops.geometry import place_window
from tests.helpers import assert_close
from tests.ops.guarded import run_last_task

HOST = cpu.detect()
pytestmark = pytest.mark.skipif(not HOST or jax.default_backend() != "cpu", reason="CPU kernels")
MODEL = jc.parse_model("""
    Conv(24, 3, bias=False), BatchNorm(), Silu(), Residual(Conv(24, 3, padding=1), Tanh()),
    MeanPool(3, 2), Dense(5)
""")


def gradient_function(tuned):
    params, state = jc.init(MODEL, jax.random.key(0), (20, 20, 3))

    def loss(params, x):
        return jnp.sin(jc.apply(MODEL, params, state, x, train=True, tuned=tuned)[0]).sum()

    gradient = jax.jit(jax.grad(loss))
    return lambda x: jax.device_get(gradient(params, x))


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_structs_match_the_header_that_jaxlib_ships(tmp_path):
    lines = [f"_Static_assert(sizeof(XLA_FFI_Api_Version) == {ctypes.sizeof(xla_api.Version)});"]
    lines.append(f"_Static_assert(XLA_FFI_Extension_Metadata == {xla_api.METADATA_EXTENSION});")
    used = {
        "Api_Version": (xla_api.Version, "major_version minor_version"),
        "Buffer": (xla_api.Buffer, "data"),
        "Args": (xla_api.Args, "size args"),
        "Rets": (xla_api.Rets, "size rets"),
        "CallFrame": (xla_api.CallFrame, "extension_start api ctx args rets"),
        "ThreadPool_Schedule_Args": (xla_api.ScheduleArgs, "ctx task data"),
        "Api": (xla_api.Api, "XLA_FFI_ThreadPool_Schedule"),
        "Metadata": (xla_api.Metadata, "api_version traits"),
        "Metadata_Extension": (xla_api.MetadataExtension, "metadata"),
    }
    for name, (struct, members) in used.items():
        for member in members.split():
            offset = getattr(struct, member.removeprefix("XLA_FFI_")).offset
            lines.append(f"_Static_assert(offsetof(struct XLA_FFI_{name}, {member}) == {offset});")
    (source := tmp_path / "a.c").write_text("\n".join(['#include "xla/ffi/api/c_api.h"', *lines]))
    subprocess.run(["cc", "-fsyntax-only", f"-I{jax.ffi.include_dir()}", source], check=True)


@pytest.mark.parametrize("threads", [1, 3, 16])
def test_any_number_of_threads_and_callers_gives_the_same_bits(threads, monkeypatch):
    monkeypatch.setattr(targets, "detect", lambda: replace(HOST, threads=threads))
    # A batch of its own size, since jit would not notice the other number of threads.
    x = np.random.default_rng(0).random((20 + threads, 20, 20, 3), np.float32)
    gradient = gradient_function(True)
    first = gradient(x)
    assert_close(first, gradient_function(False)(x), 2e-4)
    with ThreadPoolExecutor(4) as callers:
        for again in callers.map(gradient, [x] * 40):
            assert_close(again, first, 0)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_far_out_and_near_zero(name):
    sizes = np.concatenate([np.geomspace(1e-6, 1e4, 500), np.linspace(0.01, 10, 500)])
    x = np.float32([*-sizes, *sizes, np.nan])[None]

    def value_and_slope(function):
        y, pull_back = jax.vjp(function, x)
        return y, pull_back(np.ones_like(x))[0]

    scaling, gain = cpu.Scaling(activation=name), np.ones(x.size, np.float32)
    y, slope = value_and_slope(lambda x: cpu.scale(scaling, x, gain=gain))
    expected, expected_slope = value_and_slope(ACTIVATIONS[name].reference)
    np.testing.assert_allclose(y, expected, 1e-5, 1e-6)
    np.testing.assert_allclose(y[abs(x) < 0.1], expected[abs(x) < 0.1], 1e-5)
    np.testing.assert_allclose(slope[0, :-1], expected_slope[0, :-1], 1e-5, 5e-6)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(
    "text",
    [
        "Conv(8, 3), Relu(), MaxPool(2)",
        "Conv(3, 3, groups=3), MaxPool(3, 2), Conv(8, 1), Gelu()",
        "Conv(8, 3), BatchNorm(), HardSwish(), LayerNorm()",
    ],
)
def test_a_value_that_is_not_finite_reaches_the_output(text, value):
    model = jc.parse_model(f"{text}, GlobalMeanPool(), Dense(2)")
    params, state = jc.init(model, jax.random.key(0), (12, 12, 3))
    x = np.ones((2, 12, 12, 3), np.float32)
    x[1, 5, 6] = value
    assert not np.isfinite(jc.apply(model, params, state, x, train=True)[0][1]).any()


def test_long_sums_keep_their_digits():
    model = jc.parse_model("Conv(2, 1), BatchNorm(), Conv(2, 1), BatchNorm(), MeanPool(3, 1)")
    params, state = jc.init(model, jax.random.key(0), (602, 602, 1))
    x = np.ones((8, 602, 602, 1), np.float32)
    gradient = jax.jit(jax.grad(lambda p, x: jc.apply(model, p, state, x)[0].mean()))
    small = gradient(params, x[:1, :3, :3])
    assert_close(gradient(params, x), small, 1e-4)


def test_batch_norm_far_from_zero():
    model, random = jc.parse_model("Conv(6, 1), BatchNorm(), BatchNorm()"), np.random.default_rng(0)
    params, state = jc.init(model, jax.random.key(0), (40, 40, 3))
    params["conv1"]["b"] += 100
    params["batchnorm1"]["b"] += 100
    x, weights = np.float32(random.normal(size=(2, 3, 40, 40, 3)))

    def gradient(tuned):
        def loss(x):
            y, new_state = jc.apply(model, params, state, x, train=True, tuned=tuned)
            return (y[..., :3] * weights).sum(), (y, new_state)

        return jax.grad(loss, has_aux=True)(x)

    assert_close(gradient(True), gradient(False), 2e-4)


@pytest.mark.skipif(sys.platform != "linux", reason="needs memory that is mapped only when used")
def test_indices_past_32_bits():
    """The last image of 2³² floats, by the one task that has it. The rest is never touched."""
    shape = (2**22, 8, 8, 16)
    window = place_window(shape, 3, 1, "same")
    operation = cpu.convolution(shape, window, (3, 3), (1, 1), 1, 16, cpu.Epilogue())
    random = np.random.default_rng(0)
    x, w = np.float32(random.normal(size=shape[1:])), np.float32(random.normal(size=(3, 3, 16, 16)))
    source = operation.source(operation.forward, operation.inputs, operation.outputs)
    expected = jax.lax.conv(x.T[None], w.T, (1, 1), "SAME")[0].T
    assert_close(run_last_task(source, [x, w], x.shape), expected)


def test_the_cache_keeps_machine_code_and_replaces_what_is_damaged(tmp_path):
    def output(**variables):
        program = """if True:
            import jax, numpy, jaxcnn as jc
            from jaxcnn.ops.cpu.codegen import compiler
            compile, compiled = compiler.machine_code, []
            compiler.machine_code = lambda module: compiled.append(1) or compile(module)
            y = jc.apply(jc.MaxPool(2), {}, {}, numpy.eye(2, dtype="f")[None, :, :, None])[0]
            print(len(compiled), y.item())"""
        variables = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)} | variables
        result = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True)
        return (result.stdout or result.stderr).decode().strip()

    assert output() == "2 1.0"
    (entry,) = tmp_path.glob("kernels/jaxcnn_MaxPool*")
    entry.write_bytes(entry.read_bytes()[:-9])
    assert output() == "1 1.0"
    assert output(JAXCNN_ISA="none") == "0 1.0"
    assert "JAXCNN_ISA is 'mmx', but this processor takes" in output(JAXCNN_ISA="mmx")
