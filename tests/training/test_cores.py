"""A CPU's cores, each with a share of the batch."""

import re

import jax
import numpy as np
import optax
import pytest

import jaxcnn as jc
from jaxcnn.hardware import devices, placement
from jaxcnn.jobs.train import make_trainer
from jaxcnn.training import trainer
from tests.helpers import assert_close, random_data
from tests.training.test_fit import BUSY, TINY

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="for a CPU only")


def share_among_three_cores(monkeypatch):
    for module in devices, placement:
        monkeypatch.setattr(module, "core_count", lambda: 3)
    monkeypatch.setattr(placement, "WORK_PER_EXCHANGE", 1)
    monkeypatch.setattr(placement, "WORK_PER_PARAMETER", 0)
    monkeypatch.setattr(placement, "CORE_ACTIVATIONS", 200)


@pytest.mark.parametrize(("model", "pieces"), [(BUSY, None), (TINY, 4)])
def test_cores_and_pieces_change_nothing_but_rounding(model, pieces, monkeypatch):
    data = random_data(count=29)

    def results():
        run = jc.fit(model, data, optax.sgd(0.05), batch_size=11, augment=jc.Augment(shift=1))
        scores = np.array([(record.loss, record.accuracy) for record in run.history])
        return run.params, run.state, jc.predict(run, data.test.images), scores

    alone = results()
    share_among_three_cores(monkeypatch)
    chosen = placement.for_training(model, data.shape, 11)
    assert (len(chosen.devices), chosen.pieces) == (3, pieces)
    shared = results()
    assert_close(shared, alone)
    assert shared[0]["dense1"]["w"].devices() == {jax.devices()[0]}


def test_runs_side_by_side_share_the_cores_too(monkeypatch):
    data = random_data(count=40).for_validation(0.25)
    config = jc.Config(TINY, batch_size=11, optimizer="sgd")
    alone = jc.train(config, data)
    share_among_three_cores(monkeypatch)
    (trial,) = jc.sweep(config, data, seeds=2, vmap=True)
    assert_close(trial.runs[0].params, alone.params)


def test_cores_exchange_one_array_in_a_step(monkeypatch):
    share_among_three_cores(monkeypatch)
    own = make_trainer(jc.Config(TINY, batch_size=12), random_data(), ())
    carry, stack = own.placement.replicate(own.start().carry), next(own.stacks(0, True))[2]
    steps = trainer._compiled_steps(own.program, own.placement)
    text = steps.lower(carry, own.share(stack), 0, 1, own.seed).compile().as_text()
    (operands,) = re.findall(r" all-reduce\((.*?)\)", text)
    assert "," not in operands
