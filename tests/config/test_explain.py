from typing import Annotated, Literal

import pytest
from pydantic import Field

from flows.experiment import parse_overrides
from rlcore import InputError
from rlcore.config import AGENTS, Settings, resolve
from rlcore.config.agents import AgentSettings
from rlcore.config.base import Count, Section

pytestmark = pytest.mark.quick


def problems(*assignments):
    with pytest.raises(InputError) as caught:
        resolve(Settings, {"environment": "A-v0"}, *parse_overrides(assignments))
    return str(caught.value).splitlines()


@pytest.mark.parametrize(
    ("assignment", "key", "words"),
    [
        ("agent.discont=1", "agent.discont", "did you mean agent.discount?"),
        ("agent.Learning-Rate=1", "agent.Learning-Rate", "did you mean agent.learning_rate?"),
        ("trainig.steps=1", "trainig", "did you mean training?"),
        ("agent.seed=1", "agent.seed", "did you mean training.seed"),
        ("agent.recurent=gru", "agent.recurent", "did you mean agent.network.recurrent?"),
        ("discount=1", "discount", "did you mean agent.discount?"),
        ("environment.gravity=1", "environment.gravity", "go under environment.kwargs"),
        ("agent.type=pppo", "agent.type", "did you mean ppo?"),
        ("agent.discount=1.5", "agent.discount", "between 0 and 1, not 1.5"),
        ("agent.discount=high", "agent.discount", "a number from 0 to 1, or a schedule, not 'high'"),
        ("agent.discount=.nan", "agent.discount", "a finite number"),
        ("agent.discount={type: linear, initial: 2}", "agent.discount", "between 0 and 1, not 2"),
        ("agent.discount={type: lineer}", "agent.discount.type", "did you mean linear?"),
        ("agent.discount={initial: 1}", "agent.discount.type", "is required: constant, linear"),
        ("agent.discount={type: linear}", "agent.discount.initial", "is required"),
        ("agent.discount={type: linear, initial: 1, linear: 1}", "agent.discount.linear", "unknown"),
        ("agent.discount={type: linear, initial: 1, fraction: 2}", "agent.discount.fraction", "at most 1"),
        ("agent.epochs=1.5", "agent.epochs", "a whole number that is at least 1, not 1.5"),
        ("agent.epochs=true", "agent.epochs", "a whole number that is at least 1, not true"),
        ("agent.network.hidden=[8, 0]", "agent.network.hidden[1]", "at least 1 and at most 65536, not 0"),
        ("agent.network.hidden=8", "agent.network.hidden", "must be a list"),
        ("agent.network.recurrent=rnn", "agent.network.recurrent", "lstm, gru or null, not 'rnn'"),
        ("training=3", "training", "must be a mapping, not 3"),
        ("training.steps=1e30", "training.steps", "too large"),
        ("training.steps=" + "9" * 400, "training.steps", "finite"),
        ("environment.action_range=[1]", "environment.action_range", "a list of 2 values"),
        ("environment.action_range=[2, 1]", "environment.action_range", "lower bound 2 is above"),
        ("environment.action_range={a: [1, x]}", "environment.action_range.a[1]", "a number, not 'x'"),
        ("environment.wrappers=[{id: A, kwarg: {}}]", "environment.wrappers[0].kwarg", "[0].kwargs?"),
        ("environment.kwargs={a: {1: 2}}", "environment.kwargs.a.1", "a key must be text"),
    ],
)
def test_a_mistake_gets_one_line_with_its_key_and_the_fix(assignment, key, words):
    (line,) = problems(assignment)
    assert line.startswith(f"{key}: ") and words in line


@pytest.mark.parametrize("section", ["", "agent.", "training."])
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("gamma", "agent.discount"),
        ("n_steps", "agent.rollout_steps"),
        ("ent_coef", "agent.entropy_weight"),
        ("vf_coef", "agent.value_weight"),
        ("n_epochs", "agent.epochs"),
        ("max_grad_norm", "agent.max_gradient_norm"),
        ("total_timesteps", "training.steps"),
        ("n_envs", "environment.count"),
        ("policy_kwargs", "agent.network"),
    ],
)
def test_names_from_stable_baselines_give_ours(section, theirs, ours):
    assert problems(f"{section}{theirs}=1") == [f"{section}{theirs}: unknown setting; rlcore calls it {ours}"]


def test_a_missing_environment_asks_for_its_id():
    with pytest.raises(InputError, match=r"^environment\.id: is required$"):
        resolve(Settings, {})


class Dense(Section):
    type: Literal["dense"] = "dense"
    size: Count


class Dropout(Section):
    type: Literal["dropout"] = "dropout"


class Memory(Section):
    capacity: Count = 10


class Replaying(AgentSettings):
    type: Literal["replaying"] = "replaying"
    memory: Memory = Memory()
    branches: dict[str, tuple[Annotated[Dense | Dropout, Field(discriminator="type")], ...]] | None = None


@pytest.mark.parametrize(
    ("assignment", "line"),
    [
        ("buffer_size=1", "buffer_size: unknown setting; rlcore calls it agent.memory.capacity"),
        ("memory.capacity=0", "memory.capacity: must be a whole number that is at least 1, not 0"),
        ("branches.a=[{type: dense}]", "branches.a[0].size: is required"),
        ("branches.a=[{size: 1}]", "branches.a[0].type: is required: dense or dropout"),
        ("branches.a=[{type: pool}]", "branches.a[0].type: must be dense or dropout, not 'pool'"),
        ("n_epochs=1", "n_epochs: this agent has no such setting; it is for ppo"),
    ],
)
def test_a_new_agent_with_nested_and_tagged_settings_is_explained_too(monkeypatch, assignment, line):
    monkeypatch.setitem(AGENTS, "replaying", Replaying)
    (found,) = problems("agent.type=replaying", f"agent.{assignment}")
    assert found.startswith(f"agent.{line}")


def test_a_setting_that_the_agent_lacks_is_not_suggested(monkeypatch):
    monkeypatch.setitem(AGENTS, "replaying", Replaying)
    (line,) = problems("agent.buffer_size=1")
    assert "replaying" in line and "capacity" not in line
