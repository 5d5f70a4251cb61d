"""Compiled code is traced once, and shared without changing any result."""

from collections import OrderedDict

import environments
import pytest
import tensor_environments
from agents import (
    ROLLOUT,
    differences,
    flat_state,
    make,
    make_probe,
    program_of,
    share_program,
)

from rlcore.algorithms import programs


@pytest.mark.parametrize("environment", [environments.Probe, "CartPole-v1"])
def test_an_agent_that_shares_a_program_learns_as_it_would_alone(environment, monkeypatch):
    options = {"seed": 1, "learning_rate": 2e-3, "discount": 0.8, "epochs": 2}
    first, sharing = make(environment), make(environment, **options)
    assert share_program(first, sharing)
    monkeypatch.setattr(programs, "_programs", OrderedDict())
    alone, other_seed = make(environment, **options), make(environment, **options | {"seed": 2})
    for _ in range(3):
        for trainer in (first, sharing, alone, other_seed):
            trainer.run(ROLLOUT)
    assert not share_program(alone, sharing)
    assert not differences(flat_state(sharing), flat_state(alone))
    assert differences(flat_state(other_seed), flat_state(alone))


def test_a_sweep_over_shapes_keeps_only_the_latest_programs(monkeypatch):
    monkeypatch.setattr(programs, "_programs", OrderedDict())
    monkeypatch.setattr(programs, "MAX_PROGRAMS", 2)
    made = [program_of(make_probe("Probe", batch_size=size)) for size in (1, 2, 1, 3, 1, 2)]
    assert made[0] is made[2] is made[4] and made[1] is not made[5]


def test_environments_that_may_differ_share_no_program():
    class ByIdentity(tensor_environments.Probe):
        __eq__, __hash__ = object.__eq__, object.__hash__

    def pendulum(**section):
        return make("Pendulum-v1", section=section)

    assert share_program(pendulum(), pendulum())
    assert not share_program(pendulum(), pendulum(kwargs={"g": 2}))
    assert not share_program(pendulum(), pendulum(max_episode_steps=9))
    assert not share_program(pendulum(), pendulum(action_range=[0, 1]))
    assert not share_program(make_probe("Recall", driver="compiled"), make_probe("Counting", driver="compiled"))
    mutable = ByIdentity()
    assert not share_program(make(mutable), make(mutable))
