"""Every agent against spaces, masks, recurrence, drivers and saving. `Rich` itself refuses any action that is wrong."""

import environments
import numpy as np
from agents import (
    AGENTS,
    DRIVERS,
    RICH,
    ROLLOUT,
    cases,
    differences,
    if_learning,
    make_normalized,
    reports,
    share_program,
    traces,
    whole_state,
)

import rlcore
from rlcore.algorithms import ALGORITHMS


def test_every_algorithm_joins_these_tests():
    assert set(AGENTS) == set(ALGORITHMS) - {"bc", "iql"}, "those two are in test_offline.py"


@cases(RICH[1], extra=RICH[:1])
def test_an_agent_trains_resumes_and_delivers(agent, driver, recurrent, tmp_path):
    options = {"evaluation": {"episodes": 3, "count": 1}}
    whole, half = (make_normalized(agent, driver, recurrent, 20 * ROLLOUT, **options) for _ in range(2))
    name = whole.settings.environment.id.strip("<>")
    before, progress = whole.policy().params, reports(whole)
    assert all(np.isfinite(list(report.metrics.values())).all() for report in progress)
    assert all(np.isfinite(value).all() for value in whole_state(whole).values())
    assert differences(before, whole.policy().params) == sorted(before), "every weight takes part"

    half.run(10 * ROLLOUT)
    half.save(tmp_path / "checkpoint")
    resumed = rlcore.Trainer.load(tmp_path / "checkpoint", getattr(DRIVERS[driver], name))
    assert not differences(whole_state(resumed), whole_state(half))
    resumed.run()
    assert (resumed.steps, resumed.episodes, resumed.updates) == (whole.steps, whole.episodes, whole.updates)
    assert not differences(whole_state(resumed), whole_state(whole))
    assert np.isfinite(resumed.score().mean)

    rate = if_learning(agent, learning_rate={"type": "linear", "initial": 1e-4})
    other = make_normalized(agent, driver, recurrent, None, seed=1, **rate)
    other.run(2 * ROLLOUT)
    assert share_program(resumed, whole) and share_program(other, whole)
    assert traces(whole) == 1, "steps, resumes, seeds and rates add no trace"

    resumed.policy().save(tmp_path / "policy")
    environment = getattr(environments, name)(**whole.settings.environment.kwargs)
    delivered, trained = rlcore.Policy.load(tmp_path / "policy"), whole.policy()
    assert rlcore.evaluate(delivered, environment, 3).returns == rlcore.evaluate(trained, environment, 3).returns
