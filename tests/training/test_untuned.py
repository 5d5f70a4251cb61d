"""What lets the default agents learn without tuning: held exploration, time limits, limits and warm starts."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from agents import ROLLOUT, differences, flat_state, make, make_probe, reports, resume_and_compare

from rlcore import Evaluation
from rlcore.collectors.multipliers import Multipliers
from rlcore.config import Settings, resolve
from rlcore.config.metrics import MetricSettings
from rlcore.evaluation.selection import safety

LIMIT = {"smoke": {"reduce": "sum", "at_most": 3}}


class Furnace(gym.Env):
    """Burning pays the day's price, which is 0 to 1, and makes smoke. It ends on day 12, which is not shown."""

    observation_space, action_space = gym.spaces.Box(0, 1, (3,)), gym.spaces.Discrete(2)

    def __init__(self, income=0.0):
        self.income = income

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = self.total = 0
        return self.observe(), {}

    def observe(self):
        self.seen = self.np_random.random(3, np.float32)
        return self.seen

    def step(self, action):
        reward = self.income + action * self.seen[0]
        self.day, self.total = self.day + 1, self.total + action
        info = {"smoke": action, "total": self.total, "rests": 1 - action}
        return self.observe(), reward, self.day == 12, False, info


def furnace(agent, metrics=None, **options):
    trainer = make(Furnace, agent, 20_000, **options)
    settings = trainer.settings.model_dump(mode="json") | {"metrics": metrics or {}}
    trainer.close()
    return type(trainer)(Furnace, settings=settings)


@pytest.mark.parametrize(("detects", "value"), [(True, 1 / (1 - 0.9)), (False, 1 / (1 - 0.9 * 11 / 12))])
def test_values_go_on_past_a_hidden_time_limit(detects, value):
    section, options = {"kwargs": {"income": 1}}, {"discount": 0.9, "horizon": 1, "huber_delta": 0}
    trainer = make(Furnace, "dqn", section=section, detect_time_limit=detects, **options)
    assert reports(trainer)[-1].metrics["value/mean"] == pytest.approx(1.5 * value, rel=0.15)


@pytest.mark.parametrize(
    ("agent", "metrics"),
    [
        ("ppo", LIMIT),
        ("ppo", {"total": {"reduce": "last", "at_most": 3}}),
        ("ppo", {"rests": {"reduce": "sum", "at_least": 9}}),
        ("dqn", LIMIT),
    ],
)
def test_a_limit_steers_to_the_best_days_for_burning(agent, metrics):
    score = furnace(agent, metrics, discount=0, evaluation={"episodes": 200}).fit()
    # Burning on the best quarter of the days earns 2.6, and on as many random days 1.5.
    assert score.metrics["total"] <= 3.2 and score.mean > 1.6 and score.mean / score.metrics["total"] > 0.8


def test_a_multiplier_ignores_the_episodes_of_early_exploration():
    settings = resolve(Settings, {"environment": "-", "agent": "dqn", "training": {"steps": 1000}, "metrics": LIMIT})
    multipliers, ones = Multipliers(settings), np.ones((8, 4))
    batch, smoky = SimpleNamespace(reward=ones, extras={"costs": ones[..., None]}), [{"smoke": 12}] * 4
    early = [multipliers.update(batch, smoky, epsilon).item() for epsilon in (1, 0.5, 0.03)]
    assert early[0] == early[2] < multipliers.update(batch, smoky, 0.03).item()


def test_a_cost_that_is_rare_and_large_needs_a_wider_margin_to_its_limit():
    def level(*values):
        return safety(
            Evaluation((0,) * 40, (), episode_metrics={"smoke": values}), {"smoke": MetricSettings(**LIMIT["smoke"])}
        )

    assert [level(*[0] * 38, x, x) for x in (5, 15, 25, 70)] == [2, 1.5, 1, 0]
    assert level(*[0, 3.8] * 20) == 2


def test_a_limit_that_is_no_sum_only_gates_and_the_run_says_so(caplog):
    assert furnace("ppo", {"smoke": {"reduce": "mean", "at_most": 0.2}}).fit().metrics["total"] > 0
    assert "The limit on smoke only gates" in caplog.text


def test_multipliers_held_noise_and_a_found_time_limit_resume_exactly(tmp_path):
    trainer = furnace("dqn", LIMIT, exploration_hold=20)
    trainer.run(8 * ROLLOUT)
    assert not resume_and_compare(trainer, tmp_path, Furnace)


def test_the_temperature_of_xqc_stays_below_its_ceiling():
    trainer = make_probe("Probe", "xqc", max_temperature=1e-3)
    assert reports(trainer, 10 * ROLLOUT)[-1].metrics["policy/temperature"] <= 1.001e-3


def test_held_exploration_repeats_its_actions(monkeypatch):
    def repeats(hold):
        actions, step = {}, Furnace.step
        with monkeypatch.context() as patch:
            patch.setattr(Furnace, "step", lambda env, x: (actions.setdefault(env, []).append(x), step(env, x))[1])
            trainer = make(Furnace, "dqn", learning_starts=10_000, steps=20_000, exploration_hold=hold)
            actions.clear()
            trainer.run(60 * ROLLOUT)
        taken = np.array(list(actions.values()))
        assert taken.mean() == pytest.approx(0.5, abs=0.06)
        return np.mean(taken[:, 1:] == taken[:, :-1])

    assert repeats(1) == pytest.approx(0.5, abs=0.03) and repeats(100) > 0.6


def test_after_a_warm_start_a_replay_agent_acts_by_its_policy_and_changes_it_gently(tmp_path):
    champion = make_probe("Probe", "sac")
    score = champion.fit().mean
    champion.save_best(tmp_path)
    warm, cold = (make_probe("Probe", "sac", seed=1) for _ in range(2))
    warm.warm_start(tmp_path)
    before = flat_state(warm)
    first, random = (reports(each, 2 * ROLLOUT)[0].metrics["train/return"] for each in (warm, cold))
    assert first > (score + random) / 2
    warm.run(10 * ROLLOUT)
    assert differences(flat_state(warm), before) and warm.evaluate().mean >= score - 0.3
