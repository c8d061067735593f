import numpy as np
import pytest

import jaxcnn as jc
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
