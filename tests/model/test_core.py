import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcnn as jc
from tests.helpers import Centre, assert_close

SMOOTH = jc.parse_model(
    "Conv(16, 3, bias=False), BatchNorm(), Tanh(), Conv(16, 3, padding='same'), Tanh(), "
    "MeanPool(2), Residual(Conv(4, 1), Conv(16, 1)), MaxPool(2), Dense(3)"
)


def random_model(random):
    def pick(*options):
        return options[random.integers(len(options))]

    def conv():
        size = pick(1, 3, 3, 5, (2, 3))
        return jc.Conv(pick(3, 16), size, pick(1, 1, 2), pick("same", 2), bias=pick(True, False))

    def pool():
        kind = pick(jc.MaxPool, jc.MaxPool, jc.MeanPool, jc.SumPool, jc.Subsample)
        return pick(kind(2), kind(3, 2, "same"), kind((2, 1)))

    def block():
        activation = pick(jc.Relu(), jc.Relu(), jc.Gelu(), jc.Sigmoid())
        return pick(
            jc.Sequential(conv(), activation, pool()),
            jc.Sequential(conv(), pool(), activation, jc.Dropout(0.3)),
            jc.Sequential(jc.Conv(16, 3, bias=False), jc.BatchNorm(), activation, Centre()),
            jc.Residual(jc.Conv(16, 3, 2, "same"), activation, shortcut=jc.Conv(16, 1, 2)),
            jc.Sequential(
                jc.Conv(6, 1, bias=False), jc.BatchNorm(), activation,
                jc.Residual(
                    jc.Conv(6, 3, padding=1, groups=6, bias=False), jc.BatchNorm(), activation,
                    jc.Gate(jc.GlobalMeanPool(), jc.Dense(6), jc.Sigmoid()), jc.Conv(6, 1),
                    pick(jc.BatchNorm(), jc.LayerScale(), jc.LayerNorm(), jc.Sequential()),
                ),
                activation,
            ),
            jc.Parallel(jc.Conv(4, 3, padding=1, connections=1), jc.MaxPool(3, 1, "same")),
        )  # fmt: skip

    return jc.Sequential(
        block(), block(), pick(jc.Dense(3), jc.GlobalMeanPool(), jc.GlobalMaxPool())
    )


def example(model, shape, seed=0):
    """Random values in every array, so that no bias is conveniently zero."""
    random = np.random.default_rng(seed)
    params, state = jc.init(model, jax.random.key(seed), shape)
    noise = lambda p: np.asarray(p) + random.normal(0, 0.05, p.shape).astype(np.float32)  # noqa: E731
    return jax.tree.map(noise, params), state, random.normal(size=(4, *shape)).astype(np.float32)


@pytest.mark.parametrize("seed", range(14))
def test_the_plan_computes_what_the_model_does(seed):
    random = np.random.default_rng(seed)
    model = random_model(random)
    params, state, x = example(model, (*random.integers(13, 18, 2).tolist(), 2), seed)

    def results(tuned):
        def loss(params, x):
            key = jax.random.key(1)
            y, new_state = jc.apply(model, params, state, x, train=True, key=key, tuned=tuned)
            return jnp.sin(y).mean(), (y, new_state)

        return jax.jit(jax.grad(loss, (0, 1), has_aux=True))(params, x)

    assert_close(results(True), results(False), 1e-4)


@pytest.mark.parametrize("after", ["Relu(), MaxPool(2)", "MaxPool(3, 2), Relu()", "MaxPool(6, 1)"])
def test_tied_maxima_through_a_fused_block(after):
    # A 1×1 filter never takes Winograd's algorithm, whose rounding would break the ties.
    model, random = jc.parse_model(f"Conv(4, 1), {after}"), np.random.default_rng(0)
    w, b, x = (
        random.integers(-1, 2, s).astype(np.float32) for s in [(1, 1, 3, 4), 4, (3, 9, 11, 3)]
    )

    def gradient(tuned):
        total = lambda params, x: jc.apply(model, params, {}, x, tuned=tuned)[0].sum()  # noqa: E731
        return jax.jit(jax.grad(total, (0, 1)))({"conv1": {"w": w, "b": b}}, x)

    assert_close(gradient(True), gradient(False), 0)


def forward_mode(f, params, x):
    return jax.jvp(f, (params, x), (params, x))


def per_example_gradients(f, params, x):
    return jax.vmap(jax.grad(lambda p, one: f(p, one[None]).sum()), (None, 0))(params, x)


def ensemble(f, params, x):
    stacked = jax.tree.map(lambda p: jnp.stack([p, 2 * p]), params)
    return jax.grad(lambda ps: jax.vmap(f, (0, None))(ps, x).sum())(stacked)


def data_parallel_gradient(f, params, x):
    mesh, spec = jax.sharding.Mesh(jax.devices()[:1], "d"), jax.sharding.PartitionSpec
    gradient = jax.grad(lambda p, x: jax.lax.pmean(f(p, x).sum(), "d"))
    return jax.shard_map(gradient, mesh=mesh, in_specs=(spec(), spec("d")), out_specs=spec())(
        params, x
    )


def hessian_times_vector(f, params, x):
    return jax.jvp(jax.grad(lambda p: jnp.square(f(p, x)).sum()), (params,), (params,))


def gradient_penalty(f, params, x):
    slope = jax.grad(lambda x, p: jnp.sin(f(p, x)).sum())
    return jax.grad(lambda p: jnp.square(slope(x, p)).sum())(params)


def gradient_through_a_scan(f, params, x):
    def total(p):
        return jax.lax.scan(lambda c, x: (c + jnp.sin(f(p, x)).sum(), c), 0.0, jnp.stack([x, -x]))[
            0
        ]

    return jax.grad(total)(params)


def jacobians(f, params, x):
    of_scale = jax.checkpoint(lambda s: f(params, x * s[:, None, None, None]))
    return jax.jacfwd(of_scale)(x[:, 0, 0, 0]), jax.jacrev(of_scale)(x[:, 0, 0, 0])


def transposed_gradient(f, params, x):
    y, pull_back = jax.vjp(lambda x: f(params, x), x)
    return jax.linear_transpose(pull_back, y)((x,))


@pytest.mark.parametrize(
    "transform",
    [
        forward_mode, per_example_gradients, ensemble, data_parallel_gradient, hessian_times_vector,
        gradient_penalty, gradient_through_a_scan, jacobians, transposed_gradient,
    ],
)  # fmt: skip
def test_apply_composes_on_the_default_path(transform):
    params, state, x = example(SMOOTH, (10, 10, 1))

    def result(tuned):
        def f(params, x):
            return jc.apply(SMOOTH, params, state, x, train=True, tuned=tuned)[0]

        return jax.jit(lambda params, x: transform(f, params, x))(params, x)

    assert_close(result(None), result(False), 1e-3)


@pytest.mark.parametrize(("platform", "native"), [("cpu", False), ("cuda", True), ("tpu", True)])
def test_only_accelerators_get_native_convolutions(platform, native):
    params, state, x = example(SMOOTH, (10, 10, 1))
    gradient = jax.jit(jax.grad(lambda p: jc.apply(SMOOTH, p, state, x)[0].sum()))
    text = gradient.trace(params).lower(lowering_platforms=(platform,)).as_text()
    assert ("stablehlo.convolution" in text) == native


def test_apply_takes_an_empty_batch_other_types_and_a_batch_of_any_size():
    params, state, x = example(SMOOTH, (10, 10, 1))
    forward = jax.jit(lambda x: jc.apply(SMOOTH, params, state, x)[0])
    assert forward(x[:0]).shape == (0, 3)
    for dtype in jnp.float16, jnp.bfloat16:
        y = forward(x.astype(dtype))
        assert y.dtype == dtype
        assert_close(np.float32(y), np.asarray(forward(x)), 0.05)
    any_batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 10, 10, 1"), x.dtype)
    assert_close(jax.export.export(forward)(any_batch).call(x), forward(x))
    with jax.disable_jit():
        eager = jc.apply(SMOOTH, params, state, x)[0]
    assert_close(eager, forward(x))


def test_parameters_are_named_by_kind_and_count_and_drawn_by_name():
    def drawn(text):
        return jc.init(jc.parse_model(text), jax.random.key(0), (8, 8, 1))[0]

    params = drawn("Conv(2, (3, 1)), Residual(Conv(2, 1, bias=False)), Dense(4)")
    assert jax.tree.map(jnp.shape, params) == {
        "conv1": {"w": (3, 1, 1, 2), "b": (2,)},
        "conv2": {"w": (1, 1, 2, 2)},
        "dense1": {"w": (96, 4), "b": (4,)},
    }
    assert_close(drawn("Relu(), Conv(2, (3, 1)), Dense(4)")["dense1"], params["dense1"], 0)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Conv(4, 5), MaxPool(2), Conv(4, 3)", ["conv2", "(2, 2, 4)", "(3, 3)"]),
        ("Dense(4), MaxPool(2)", ["maxpool1", "(4,)", "(height, width, channels)"]),
        ("Residual(Conv(4, 3))", ["residual1", "(6, 6, 4)", "(8, 8, 1)", "shortcut="]),
        ("Parallel(Relu(), MaxPool(2))", ["parallel1", "(8, 8, 1)", "(4, 4, 1)"]),
        ("Conv(1, 3, connections=((0, 1),))", ["conv1", "(8, 8, 1)", "2 input maps"]),
        ("MaxPool(2, padding=2)", ["maxpool1", "only padding"]),
        ("Relu(), Standardize()", ["standardize1", "first layer"]),
    ],
)
def test_a_misfit_is_named_before_any_compile(text, words, compilations):
    key = jax.random.key(0)
    compilations.clear()
    with pytest.raises(jc.Error) as error:
        jc.init(jc.parse_model(text), key, (8, 8, 1))
    assert all(word in str(error.value) for word in words) and not compilations


def test_apply_refuses_images_that_the_parameters_were_not_made_for():
    params, state, x = example(SMOOTH, (10, 10, 1))
    with pytest.raises(jc.Error, match=r"dense1.*\(1, 1, 16\).*\(16, 3\).*\(64, 3\)"):
        jc.apply(SMOOTH, params, state, x[:, :8, :8])
    with pytest.raises(jc.Error, match="divide"):
        jc.apply(SMOOTH, params, state, x.astype(np.uint8))


@pytest.mark.parametrize("seed", range(20))
def test_a_model_is_read_back_from_its_repr(seed):
    model = random_model(np.random.default_rng(seed))
    assert jc.parse_model(repr(model), layers=[Centre]) == model
