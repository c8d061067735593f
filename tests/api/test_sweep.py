import numpy as np
import pytest

import jaxcnn as jc
from jaxcnn.run.forward import Forward
from jaxcnn.training.loop import Trainer
from tests.helpers import assert_close, random_data

MODEL = jc.parse_model("Conv(4, 3, bias=False), BatchNorm(), Tanh(), Dropout(0.2), Dense(3)")
CONFIG = jc.Config(MODEL, epochs=3, batch_size=8, optimizer="sgd", shift=1, keep_best=True)


@pytest.mark.parametrize("vmap", [False, True])
def test_each_member_is_the_run_that_it_would_be_alone(vmap, compilations):
    data = random_data(count=40).for_validation(0.25)
    rates, decays = [0.01, 0.1, 1e38], np.logspace(-2, -1, 2)
    trials = jc.sweep(CONFIG, data, seeds=2, learning_rates=rates, weight_decays=decays, vmap=vmap)
    assert len(compilations) < 12
    assert [trial.mean for trial in trials] == sorted(
        (trial.mean for trial in trials), reverse=True
    )
    assert [len(trial.runs) for trial in trials] == [2, 2, 2, 2, 0, 0]
    for member in (member for trial in trials[:4] for member in trial.members):
        alone = jc.train(member.config, data)
        assert_close((member.run.params, member.run.state), (alone.params, alone.state))
        assert member.accuracy == jc.evaluate(alone, data.val).accuracy


class StopError(Exception):
    pass


@pytest.mark.parametrize("vmap", [False, True])
def test_an_interrupted_sweep_resumes(vmap, tmp_path, monkeypatch):
    data, update, steps = random_data(count=40), Trainer.update, []
    options = {"seeds": 2, "learning_rates": [0.01, 1e38, 0.1], "vmap": vmap}

    def counting(trainer, state, metrics, seconds):
        if len(steps) == limit:
            raise StopError
        update(trainer, state, metrics, seconds)
        steps.append(0 if trainer.divergence else len(metrics))

    monkeypatch.setattr(Trainer, "update", counting)
    limit = 4
    with pytest.raises(StopError):
        jc.sweep(CONFIG, data, **options, out=tmp_path)
    limit = None
    with pytest.raises(jc.Error, match=r"not empty.*--resume"):
        jc.sweep(CONFIG, data, **options, out=tmp_path)
    with pytest.raises(jc.Error, match=r"--seeds was \[0, 1\]"):
        jc.sweep(CONFIG, data, **options | {"seeds": 3}, out=tmp_path, resume=True)
    resumed = jc.sweep(CONFIG, data, **options, out=tmp_path, resume=True)
    assert sum(steps) == 4 * 15 and len([*tmp_path.glob("rate*")]) == 4  # No step is taken twice.
    for trial, expected in zip(resumed, jc.sweep(CONFIG, data, **options), strict=True):
        assert (trial.learning_rate, trial.mean) == (expected.learning_rate, expected.mean)
        weights = [[run.params for run in own.runs] for own in (trial, expected)]
        assert_close(*weights, tolerance=2e-5 if vmap else 0)


def test_a_frozen_backbone_sees_each_image_once(tmp_path, monkeypatch):
    data, seen, call = random_data(count=40).for_validation(0.25), [], Forward.__call__
    jc.train(jc.Config(MODEL), data, out=tmp_path)

    def counting(forward, images):
        seen.append(len(images) * (images.shape[1:] == data.shape))
        return call(forward, images)

    monkeypatch.setattr(Forward, "__call__", counting)
    config = jc.Config(MODEL, init_from=tmp_path, freeze="body", epochs=4, keep_best=True)
    trials = jc.sweep(config, data, seeds=2, learning_rates=[0.01, 0.1])
    assert sum(seen) == 40
    for member in (member for trial in trials for member in trial.members):
        assert member.accuracy == jc.evaluate(member.run, data.val).accuracy


def test_seeds_do_not_share_the_features_of_a_backbone_that_is_drawn():
    data, config = random_data(count=40).for_validation(0.25), jc.Config(MODEL, freeze="body")
    (trial,) = jc.sweep(config, data, seeds=2, vmap=True)
    assert_close(trial.runs[1].params, jc.train(config.override(seed=1), data).params)
