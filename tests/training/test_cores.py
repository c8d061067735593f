"""A CPU's cores, each with a shard of the batch."""

import re

import jax
import numpy as np
import optax
import pytest

import jaxcnn as jc
from jaxcnn.run import sharding as devices
from jaxcnn.training import sharding, step
from tests.helpers import assert_close, random_data, step_arguments
from tests.training.test_fit import BUSY, TINY

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="for a CPU only")


def shard_among_three_cores(monkeypatch):
    monkeypatch.setattr(devices, "core_count", lambda: 3)
    monkeypatch.setattr(sharding, "WORK_PER_EXCHANGE", 1)
    monkeypatch.setattr(sharding, "WORK_PER_PARAMETER", 0)
    monkeypatch.setattr(devices, "CORE_ACTIVATIONS", 200)


@pytest.mark.parametrize(("model", "microbatch_size"), [(BUSY, None), (TINY, 1)])
def test_cores_and_microbatches_change_nothing_but_rounding(model, microbatch_size, monkeypatch):
    data = random_data(count=29)

    def results():
        run = jc.fit(model, data, optax.sgd(0.05), batch_size=11, augment=jc.Augment(shift=1))
        scores = np.array([(record.loss, record.accuracy) for record in run.history])
        return run.params, run.state, jc.predict(run, data.test.images), scores

    alone = results()
    shard_among_three_cores(monkeypatch)
    chosen = sharding.for_training(jc.summarize(model, data.shape), 11)
    assert (len(chosen.devices), chosen.microbatch_size) == (3, microbatch_size)
    shared = results()
    assert_close(shared, alone)
    assert shared[0]["dense1"]["w"].devices() == {jax.devices()[0]}


def test_runs_side_by_side_share_the_cores_too(monkeypatch):
    data = random_data(count=40).for_validation(0.25)
    config = jc.Config(TINY, batch_size=11, optimizer="sgd")
    alone = jc.train(config, data)
    shard_among_three_cores(monkeypatch)
    (trial,) = jc.sweep(config, data, seeds=2, vmap=True)
    assert_close(trial.runs[0].params, alone.params)


def test_cores_exchange_one_array_in_a_step(monkeypatch):
    shard_among_three_cores(monkeypatch)
    program, state, stack, seed = step_arguments(jc.Config(TINY, batch_size=12), random_data())
    stack = program.sharding.shard(stack)
    text = step.compiled_steps(program).lower(1, [(state, stack, seed)]).compile().as_text()
    (operands,) = re.findall(r" all-reduce\((.*?)\)", text)
    assert "," not in operands
