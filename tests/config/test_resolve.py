from importlib.resources import files

import pytest

from flows.experiment.reading import read_text
from rlcore.config import AGENTS, PPOSettings, Settings, merge, resolve
from rlcore.config.schedules import Cosine, Linear
from rlcore.presets import preset

pytestmark = pytest.mark.quick

PRESETS = [
    pytest.param(file.name.removesuffix(".yaml"), pattern, sections, id=f"{file.name}-{pattern}")
    for file in files("rlcore.presets").iterdir()
    if file.name.endswith(".yaml")
    for pattern, sections in read_text(file.read_text("utf-8")).items()
]


@pytest.mark.parametrize(("agent", "pattern", "sections"), PRESETS)
def test_every_preset_is_valid_and_applies_to_its_environment(agent, pattern, sections):
    given = {"environment": pattern.replace("*", "X"), "agent": agent}
    settings = resolve(Settings, given)
    assert type(settings.agent) is AGENTS[agent]
    assert settings == resolve(Settings, given, sections)


def test_later_sources_win_over_earlier_ones_the_preset_and_the_defaults():
    first = {"environment": "CartPole-v1", "agent": {"discount": 0.1, "gae_lambda": 0.2}}
    agent = resolve(Settings, first, {"agent": {"type": "ppo", "discount": 0.3}}).agent
    assert (agent.discount, agent.gae_lambda) == (0.3, 0.2)
    assert agent.epochs == preset("ppo", "CartPole-v1")["agent"]["epochs"] != PPOSettings().epochs
    assert agent.value_weight == PPOSettings().value_weight


def test_the_preset_follows_the_last_environment_named():
    settings = resolve(Settings, {"environment": "CartPole-v1"}, {"environment": {"id": "Unknown-v0"}, "agent": "ppo"})
    assert settings.agent == PPOSettings()


def test_a_schedule_with_a_type_replaces_the_old_one_and_without_edits_it():
    base = {"environment": "A-v0", "agent": {"clip_range": {"type": "linear", "initial": 3, "final": 1}}}

    def after(value):
        return resolve(Settings, base, {"agent": {"clip_range": value}}).agent.clip_range

    assert after({"final": 2}) == Linear(initial=3, final=2)
    assert after({"type": "cosine", "initial": 5}) == Cosine(initial=5)
    assert after(0.5) == 0.5


def test_an_environment_argument_named_type_is_like_any_other():
    merged = merge({"kwargs": {"a": 1, "demand": {"mu": 2}}}, {"kwargs": {"type": "x", "demand": {"type": "y"}}})
    assert merged == {"kwargs": {"a": 1, "type": "x", "demand": {"mu": 2, "type": "y"}}}


def test_merging_replaces_lists_and_leaves_its_arguments_alone():
    base = {"network": {"hidden": [1, 2], "activation": "relu"}}
    assert merge(base, {"network": {"hidden": [3]}}) == {"network": {"hidden": [3], "activation": "relu"}}
    assert base["network"]["hidden"] == [1, 2]
