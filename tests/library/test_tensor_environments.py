"""A user's own environment in tensor code."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple

from rlcore import InputError, Trainer, check, evaluate
from rlcore.envs import factory_for, inspect_environment
from rlcore.ops import tf

BOAT = f"{Path(__file__).parents[2] / 'examples' / 'tensor_environment.py'}:Boat"


class Counter:
    observation_space = Dict(total=Box(0, 99, ()), jump_mask=MultiBinary(2))
    action_space = Dict(jump=Discrete(2), rest=Tuple((Box(0, 1, ()),)))
    max_episode_steps = 3

    def reset(self, count, random):
        return random.uniform((count,))

    def step(self, state, action, random):
        state += 10 * tf.cast(action["jump"], tf.float32) + action["rest"][0]
        return state, state, state > 15

    def observe(self, state):
        return {"total": state, "jump_mask": tf.stack([state > 0, state < 15], 1)}


def test_example_learns_under_the_compiled_driver():
    with Trainer(BOAT, "ppo", steps=20_000) as trainer:
        untrained = evaluate(trainer.policy(), BOAT, 8, count=1).mean
        trainer.run()
        assert trainer.driver == "compiled"
        assert evaluate(trainer.policy(), BOAT, 8, count=1).mean > max(untrained / 3, -15)


def test_tensor_environment_runs_as_a_seeded_gymnasium_one():
    env = factory_for(Counter).build()
    first, again, other = (env.reset(seed=seed)[0]["total"] for seed in (0, 0, 1))
    assert first == again != other
    for jump, ends in ((0, [(False, False), (False, False), (False, True)]), (1, [(False, False), (True, False)])):
        env.reset(seed=0)
        steps = [env.step({"jump": jump, "rest": [0.5]}) for _ in ends]
        assert [step[2:4] for step in steps] == ends
        assert steps[-1][1] == steps[-1][0]["total"] == pytest.approx(first + len(ends) * (10 * jump + 0.5))


def test_check_reports_the_masks_and_the_driver():
    report = check(Counter(), 1)
    assert (report.masks, report.driver, report.seeding_works) == (
        {"jump": "observation['jump_mask']"},
        "compiled",
        True,
    )


@pytest.mark.parametrize(
    ("method", "function", "message"),
    [
        ("reset", lambda count, random: tf.zeros(1), r"reset\(\).*a row for each copy, not float32\[1\]"),
        ("reset", lambda count, random: np.zeros(count), "must be tensors .* not ndarray"),
        ("observe", lambda s: {"total": s[0]}, r"observe\(\).*a row for each copy"),
        ("step", lambda s, a, r: (s, s, s > 0, s > 0), r"must return \(state, reward, terminated\)"),
        ("step", lambda s, a, r: (tf.cast(s, tf.float64), s, s > 0), r"keep the state's form float32\[7\]"),
        ("step", lambda s, a, r: (s, s[:, None], s > 0), r"reward must be a tensor of shape \[7\]"),
        ("step", lambda s, a, r: (s, s, False), "terminated must be a tensor"),
        ("step", lambda s, a, r: (s if s[0] > 0 else -s, s, s > 0), "Use tf.where"),
    ],
)
def test_breach_of_the_protocol_is_named_before_training(method, function, message):
    env = Counter()
    setattr(env, method, function)
    with pytest.raises(InputError, match=message):
        inspect_environment(env)


def test_missing_member_is_named():
    members = {name: value for name, value in vars(Counter).items() if name != "max_episode_steps"}
    with pytest.raises(InputError, match="also needs max_episode_steps"):
        inspect_environment(type("Partial", (), members))
