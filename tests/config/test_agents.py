"""Settings of the policy-gradient, continuous and custom agents."""

from pathlib import Path

import pytest

from flows.experiment import dump_experiment, load_experiment, starter_file, with_overrides
from rlcore import InputError
from rlcore.config import AGENTS, Settings, resolve
from rlcore.config.explain import FOREIGN_NAMES
from rlcore.config.fields import keys

pytestmark = pytest.mark.quick


def agent_of(**agent):
    return resolve(Settings, {"environment": "A-v0", "agent": agent}).agent


@pytest.mark.parametrize(
    ("agent", "theirs", "ours"),
    [
        ("sac", "ent_coef", "initial_temperature"),
        ("a2c", "ent_coef", "entropy_weight"),
        ("sac", "n_steps", "horizon"),
        ("ddpg", "noise_std", "action_noise"),
        ("ddpg", "noise_type", "noise_process"),
        ("td3", "target_policy_noise", "target_noise"),
        ("td3", "tau", "target_update_weight"),
        ("trpo", "target_kl", "max_kl"),
        ("trpo", "cg_damping", "damping"),
    ],
)
def test_names_from_stable_baselines_give_the_agents_own(agent, theirs, ours):
    with pytest.raises(InputError, match=rf"rlcore calls it agent\.{ours}$"):
        agent_of(type=agent, **{theirs: 1})


def test_every_foreign_name_points_at_a_setting_and_is_none_itself():
    known = {key for agent in AGENTS.values() for key in keys(Settings, agent)}
    assert set(FOREIGN_NAMES) <= known
    assert not {f"agent.{name}" for names in FOREIGN_NAMES.values() for name in names} & known


def test_schedule_over_updates_needs_a_duration_where_updates_wait_for_episodes():
    schedule = {"type": "linear", "initial": 1, "unit": "updates"}
    with pytest.raises(InputError, match="learning_rate needs a duration"):
        agent_of(type="vpg", learning_rate=schedule)
    assert agent_of(type="vpg", learning_rate=schedule | {"duration": 5}).learning_rate.duration == 5
    assert agent_of(type="vpg", learning_rate=schedule, batch_episodes=None).episodes_per_update is None


@pytest.fixture
def file(tmp_path, monkeypatch):
    """An experiment in another folder, beside an algorithm that cannot be imported."""
    monkeypatch.chdir(tmp_path)
    Path("project").mkdir()
    Path("project/mine.py").write_text("raise SystemExit('imported')", encoding="utf-8")
    text = "environment: CartPole-v1\nagent: {type: 'mine.py:Mine', heat: {type: linear, initial: 2}, depth: 3}"
    Path("project/experiment.yaml").write_text(text, encoding="utf-8")
    return "project/experiment.yaml"


def test_custom_agent_resolves_without_being_imported(file):
    agent = agent_of(type="project/mine.py:Mine", depth=3)
    assert agent.code == ("project/mine.py:Mine",) and agent.model_dump()["depth"] == 3


def test_experiment_with_a_custom_agent_finds_its_folder_and_is_dumped_whole(file, tmp_path):
    experiment = load_experiment(file, [{"agent": {"heat": {"final": 1}}}])
    assert experiment.environment.path == str(tmp_path.resolve() / "project")
    assert experiment.agent.model_extra == {"heat": {"type": "linear", "initial": 2, "final": 1}, "depth": 3}
    Path("dumped.yaml").write_text(dump_experiment(experiment), encoding="utf-8")
    assert load_experiment("dumped.yaml").model_dump() == experiment.model_dump()


def test_naming_the_same_custom_agent_again_keeps_its_settings(file):
    experiment = load_experiment(file)
    assert with_overrides(experiment, [{"agent": {"type": "mine.py:Mine"}}]).agent.model_extra["depth"] == 3
    assert with_overrides(experiment, [{"agent": {"type": "sac"}}]).agent.type == "sac"


def test_starter_file_leaves_a_custom_agent_its_own_defaults(file):
    Path("new.yaml").write_text(starter_file("CartPole-v1", "mine.py:Mine"), encoding="utf-8")
    experiment = load_experiment("new.yaml")
    assert experiment.agent.type == "mine.py:Mine"
    assert experiment.environment.count is experiment.agent.rollout_steps is None


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"agent": {"type": "sac", "network": {"shared": True}}}, "network.shared is for on-policy agents"),
        ({"agent": {"type": "dqn", "action_noise": 0.1}}, "action_noise is for float actions"),
        ({"agent": {"type": "vpg", "baseline": False, "critic_steps": 5}}, "critic_steps needs a critic"),
        ({"preset": "false"}, "preset: .*true or false"),
    ],
)
def test_a_setting_that_would_have_no_effect_is_refused(sections, message):
    with pytest.raises(InputError, match=message):
        resolve(Settings, {"environment": "CartPole-v1"}, sections)
