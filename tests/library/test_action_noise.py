"""Gaussian and Ornstein-Uhlenbeck noise on float actions."""

import numpy as np
import pytest

from rlcore import Trainer
from rlcore.collectors.behavior_policy import noise_name, with_noise
from rlcore.ops.hyperparameters import Hyperparameters
from rlcore.ops.random import TensorRandom
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy.arrays import NUMPY, NumpyRandom
from rlcore.policy.modules import ForwardPass
from rlcore.policy.specs import Spec

pytestmark = pytest.mark.quick

ROWS = 10_000
SPECS = {"free": Spec("float", (2,)), "bounded": Spec("float", low=0, high=8), "gear": Spec("int", (), 3)}


def noisy(xp, steps, drifts):
    """`[steps, rows, ...]` of each action, around 0, 0.9 and 1."""
    random = NumpyRandom(np.random.default_rng(0)) if xp is NUMPY else TensorRandom(0)
    actions = {"free": np.zeros((ROWS, 2), np.float32), "bounded": np.full(ROWS, 0.9, np.float32)}
    internals = {noise_name(name): 0 * value for name, value in actions.items() if drifts}
    p, hyper = (
        ForwardPass(xp, {}, (ROWS,), internals, random=random),
        Hyperparameters({"action_noise": 0.5, "noise_theta": 0.4}),
    )
    found = [with_noise(p, SPECS, actions | {"gear": np.ones(ROWS, int)}, hyper) for _ in range(steps)]
    return {name: np.array([step[name] for step in found]) for name in SPECS}


@pytest.mark.parametrize("xp", [NUMPY, TENSORFLOW])
@pytest.mark.parametrize(("drifts", "kept"), [(False, 0), (True, 0.6)])
def test_noise_has_its_deviation_and_memory_and_keeps_the_bounds(xp, drifts, kept):
    free, bounded, gear = noisy(xp, 8, drifts).values()
    assert free.dtype == bounded.dtype == np.float32 and (gear == 1).all()
    np.testing.assert_allclose(free.mean((1, 2)), 0, atol=0.02)
    np.testing.assert_allclose(free.std((1, 2)), 0.5 * np.sqrt(np.cumsum(kept ** (2 * np.arange(8)))), 0.03)
    correlations = np.corrcoef([free[-1, :, 0], free[-2, :, 0], free[-1, :, 1]])[0, 1:]
    np.testing.assert_allclose(correlations, [kept, 0], atol=0.04)
    assert free.max() > 1 and bounded.max() == 1 and bounded.min() >= -1
    assert np.mean(bounded[0] == 1) == pytest.approx(0.42, abs=0.02)


@pytest.mark.parametrize("driver", ["host", "compiled"])
def test_ornstein_uhlenbeck_noise_lasts_for_one_episode(driver):
    environment = {"id": "Pendulum-v1", "max_episode_steps": 3, "count": 2}
    agent = {"noise_process": "ornstein_uhlenbeck", "noise_theta": 0.25, "action_noise": 0.05, "learning_starts": 0}
    with Trainer(environment, "ddpg", driver=driver, rollout_steps=6, network=[], **agent) as trainer:
        core = trainer._core
        core.assign({name: 0 * value for name, value in core.state.items() if name.startswith("actor/")})
        rollout = core.collector.collect(core.state, core.schedules.current(), 0).batch
    before, actions = np.asarray(rollout.internals["noise/action"]), np.asarray(rollout.actions["action"])
    assert actions.all() and not before[[0, 3]].any()
    np.testing.assert_array_equal(before[[1, 2, 4, 5]], actions[[0, 1, 3, 4]])
