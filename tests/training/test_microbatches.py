"""How a CPU takes a batch: in microbatches if it is large, and many steps to a call."""

import jax
import numpy as np
import optax
import pytest

import jaxcnn as jc
from jaxcnn.model.core import uses_kernels
from jaxcnn.run import sharding as devices
from jaxcnn.training import sharding, step
from tests.helpers import assert_close, random_data, step_arguments
from tests.training.test_fit import BUSY, TINY

pytestmark = pytest.mark.skipif(not uses_kernels(), reason="for the CPU kernels only")


def use_microbatches(monkeypatch):
    monkeypatch.setattr(devices, "core_count", lambda: 2)
    monkeypatch.setattr(sharding, "MICROBATCH_ACTIVATIONS", 1)
    monkeypatch.setattr(sharding, "ACTIVATIONS_PER_PARAMETER", 0)


@pytest.mark.parametrize(("model", "is_split"), [(BUSY, False), (TINY, True)])
def test_microbatches_change_nothing_but_rounding(model, is_split, monkeypatch):
    data = random_data(count=29)

    def results():
        run = jc.fit(model, data, optax.sgd(0.05), batch_size=12, augment=jc.Augment(shift=1))
        scores = np.array([(record.loss, record.accuracy) for record in run.history])
        return run.params, run.state, jc.predict(run, data.test.images), scores

    whole = results()
    use_microbatches(monkeypatch)
    chosen = sharding.for_training(jc.summarize(model, data.shape), 12, tuned=True)
    assert bool(chosen.microbatch_size) == is_split
    assert_close(results(), whole)


def test_runs_side_by_side_take_microbatches_too(monkeypatch):
    data = random_data(count=40).for_validation(0.25)
    config = jc.Config(TINY, batch_size=12, optimizer="sgd")
    alone = jc.train(config, data)
    use_microbatches(monkeypatch)
    (trial,) = jc.sweep(config, data, seeds=2, vmap=True)
    assert_close(trial.runs[0].params, alone.params)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("tuned", [False, True])
def test_laxs_convolution_never_runs_inside_a_loop(tuned, dtype):
    config = jc.Config(TINY, batch_size=12, dtype=dtype)
    program, state, stack, seed = step_arguments(config, random_data(), tuned)
    traced = jax.make_jaxpr(step.train_steps, static_argnums=0)(program, 1, state, stack, seed)
    text = str(traced)
    assert ("conv_general_dilated" in text, "while" in text or "scan" in text) == (not tuned, tuned)
