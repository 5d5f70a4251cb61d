"""What the probe finds out about an environment, and the scores that follow from it."""

import random
import warnings
from unittest import mock

import environments
import gymnasium as gym
import habits
import numpy as np
import pytest
from library.kit import policy_for

from rlcore import Evaluation, InputError, TrainingError, check, evaluate
from rlcore.envs import factory_for, inspect
from rlcore.envs.behavior import Behavior


def behavior(environment, **settings):
    return inspect(factory_for(environment, **settings)).behavior


def section(name, **kwargs):
    return {"id": f"habits:{name}", "kwargs": kwargs}


@pytest.fixture(scope="module")
def policy():
    return policy_for(environments.Probe)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("environment", "episodes"),
    [
        (environments.Probe, "seeded"),
        (environments.Once, "seeded"),
        (habits.NumpyGlobal, "seeded"),
        (habits.PythonGlobal, "seeded"),
        ("Taxi-v4", "seeded"),
        (habits.FixedSeed, "fixed"),
        (habits.NoChance, "fixed"),
        (habits.Calendar, "by reset"),
        (lambda: habits.Calendar(days=2), "by reset"),
        (lambda: habits.Calendar(days=8), "by reset"),
        (habits.OwnGenerator, "by reset"),
        (habits.Tape, "by step"),
        (habits.TakingTurns, "noisy"),
    ],
)
def test_what_decides_an_episode_is_found(environment, episodes):
    found = behavior(environment)
    assert (found.episodes, found.copies) == (episodes, "independent")
    assert len(found.notes) == episodes.startswith("by")


@pytest.mark.quick
def test_a_noisy_environment_is_ordinary():
    assert {behavior(habits.Noisy) for _ in range(20)} == {Behavior("noisy", draws=True)}
    assert not Behavior("noisy").notes
    assert not evaluate(policy_for(habits.Noisy), habits.Noisy).repeats


@pytest.mark.quick
@pytest.mark.parametrize("length", [1, 20, 10_000])
def test_the_probe_costs_a_few_hundred_steps_and_a_few_copies(length, monkeypatch):
    monkeypatch.setattr(habits.Counted, "tally", {"copies": 0, "steps": 0})
    behavior(habits.Counted, kwargs={"length": length})
    assert habits.Counted.tally["steps"] <= 300 and habits.Counted.tally["copies"] == 3


@pytest.mark.parametrize("environment", [habits.SharedWorld, habits.OneEngine, habits.NoisySharedWorld])
def test_copies_that_interfere_need_a_process_each(environment):
    assert behavior(environment).copies == "one per process"


@pytest.mark.parametrize("name", ["SharedFile", "Licensed"])
def test_copies_that_share_a_file_or_a_licence_can_only_be_alone(name, policy, tmp_path):
    environment = section(name, file=str(tmp_path / "held"))
    assert "Only one copy" in check(environment, 2).notes[0]
    assert evaluate(policy, environment) == evaluate(policy, environments.Probe)


def test_a_licence_that_is_held_until_the_copy_is_gone_is_no_obstacle(tmp_path):
    class Careless(habits.Licensed):
        close = gym.Env.close

    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        assert behavior(lambda: Careless(tmp_path / "held")).copies == "only one"


def test_a_shared_simulator_is_scored_as_if_it_were_not(policy, caplog):
    assert evaluate(policy, habits.SharedWorld) == evaluate(policy, environments.Probe)
    assert caplog.messages == ["Copies of this environment interfere with each other, so each runs in its own process."]


@pytest.mark.quick
@pytest.mark.parametrize("count", [1, 10])
@pytest.mark.parametrize("environment", [habits.Calendar, habits.Tape, lambda: habits.Tape(length=256)])
def test_a_score_plays_different_days_after_those_that_choose_the_policy(environment, count, policy):
    """The last one moves on only after a longer episode than the probe plays. Alone, a copy is never seen to."""
    returns = evaluate(policy, environment, count=count).returns
    assert returns == tuple(range(int(returns[0]), int(returns[0]) + 20))
    assert returns[0] == 10 or (count, environment().length) == (1, 256)


@pytest.mark.quick
def test_days_under_unseeded_noise_are_different_too(policy):
    returns = evaluate(policy, section("Calendar", noise=1e-3)).returns
    assert np.rint(returns).tolist() == list(range(10, 30))


def test_workers_share_out_the_days(policy):
    assert evaluate(policy, section("Calendar") | {"workers": 2}, 7).returns == tuple(range(10, 17))


@pytest.mark.quick
def test_an_episode_that_repeats_counts_once(policy, caplog):
    result = evaluate(policy, section("Calendar", days=3))
    assert (len(result.returns), sorted(result.distinct_returns)) == (20, [0, 1, 2])
    assert result.interval == Evaluation((0, 1, 2), (2, 2, 2)).interval
    assert "only 3 different episodes in 20 tries" in caplog.text
    for environment in (habits.FixedSeed, habits.FixedSeed()):
        assert evaluate(policy, environment).interval == (-np.inf, np.inf)
    assert "always sets the same seed" in check(habits.FixedSeed, 2).notes[0]


@pytest.mark.quick
def test_episodes_that_coincide_by_chance_all_count():
    """Leaving them out would give the rare episodes as much weight as the frequent ones."""

    class Unseeded(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=None if self.env.unwrapped._np_random else 1)

    lake = policy_for("FrozenLake-v1")
    for environment in ("FrozenLake-v1", lambda: Unseeded(gym.make("FrozenLake-v1"))):
        result = evaluate(lake, environment, 100)
        assert not result.repeats and len(set(result.lengths)) < 50


@pytest.mark.quick
@pytest.mark.parametrize("environment", [habits.NumpyGlobal, habits.PythonGlobal, habits.LateDraw])
def test_global_generators_give_one_score_and_are_left_as_they_were(environment, policy):
    before = np.random.get_state()[1].tobytes(), np.random.get_state()[2], random.getstate()
    one, *others = (evaluate(policy, environment, count=count) for count in (1, 4, 10))
    assert others == [one, one] and len(set(one.returns)) == 20
    assert (np.random.get_state()[1].tobytes(), np.random.get_state()[2], random.getstate()) == before


@pytest.mark.quick
def test_a_seed_for_the_global_generator_gives_the_numbers_that_it_gives_anywhere(policy):
    class Table(environments.Once):
        def __init__(self):
            super().__init__()
            np.random.seed(42)
            self.wage = np.random.normal(size=3).sum()

    assert evaluate(policy, Table, 1).returns == (Table().wage,)


@pytest.mark.quick
@pytest.mark.parametrize(
    "environment",
    [
        habits.in_the_usual_wrappers,
        habits.in_the_usual_wrappers(),
        {"id": "habits:raised", "wrappers": ["NormalizeReward"]},
    ],
)
def test_normalising_wrappers_are_left_out_of_a_score(environment, caplog):
    policy = policy_for(habits.raised)
    assert evaluate(policy, environment) == evaluate(policy, habits.raised)
    assert "the agent's own normalisers take over" in caplog.text


@pytest.mark.quick
@pytest.mark.parametrize(
    ("wrappers", "message"),
    [
        (["habits:Standardized"], "Standardized scales observations by running statistics"),
        ([{"id": "habits:Standardized", "kwargs": {"of": "reward"}}], "Standardized scales rewards"),
        (["NormalizeReward", {"id": "ClipReward", "kwargs": {"min_reward": 2}}], "ClipReward works on its rewards"),
    ],
)
def test_running_statistics_that_cannot_be_replaced_are_refused(wrappers, message):
    with pytest.raises(InputError, match=message):
        check({"id": "environments:Probe", "wrappers": wrappers})


@pytest.mark.quick
def test_wrappers_without_running_statistics_stay(policy):
    def frozen():
        env = gym.wrappers.NormalizeObservation(environments.Probe())
        env.update_running_mean = False
        return env

    assert not inspect(factory_for(frozen)).normalizers
    assert min(evaluate(policy, lambda: habits.Jittered(environments.Probe())).returns) < 0


@pytest.mark.quick
@pytest.mark.parametrize(
    ("environment", "message"),
    [
        (section("Swapped", order="rtic"), r"gave \{'time': 1\} as truncated"),
        (section("Swapped", order="trci"), "gave False as its reward and -[12].0 as terminated"),
        (section("Swapped", order="tbci"), "gave False as its reward and [01].0 as terminated"),
        (section("Swapped", order="rtcc"), "gave False as info"),
        (section("Overexposed"), "it holds 300"),
        (section("Overexposed", pixel=-1), "it holds -1"),
    ],
)
def test_a_slip_in_what_a_step_returns_is_named(environment, message):
    with pytest.raises(InputError, match=message):
        check(environment)


@pytest.mark.quick
def test_an_error_names_the_copy_the_step_and_the_seed(policy):
    with pytest.raises(
        TrainingError, match=r"copy 0, at step 3 of the episode with seed (\d+): TimeoutError"
    ) as caught:
        evaluate(policy, section("Flaky", every=10))
    assert isinstance(caught.value.__cause__, TimeoutError) and "on_error" in str(caught.value)


@pytest.mark.quick
@pytest.mark.parametrize(("where", "every", "dropped"), [("step", 300, 3), ("reset", 40, 0)])
def test_restart_drops_the_episode_and_plays_another(policy, where, every, dropped, caplog):
    result = evaluate(policy, section("Flaky", every=every, where=where) | {"on_error": "restart"}, 140, count=1)
    assert (result.lengths, result.dropped) == ((7,) * 140, dropped)
    assert caplog.text.count("Such episodes are dropped") == 1


@pytest.mark.quick
def test_restart_gives_up_beyond_its_rate(policy):
    with pytest.raises(TrainingError, match=r"12 errors in 120 steps, which is beyond environment.max_error_rate"):
        evaluate(policy, section("Flaky", every=10) | {"on_error": "restart"}, count=1)


def test_noisy_copies_that_share_a_world_are_found_every_time():
    with mock.patch("rlcore.envs.probe._Prober._test_across_processes", return_value="one per process"):
        assert {behavior(habits.NoisySharedWorld).copies for _ in range(20)} == {"one per process"}
