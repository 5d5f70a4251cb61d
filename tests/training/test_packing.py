"""An observation of many named entries is packed for the update. Nothing outside the update can tell."""

from collections import OrderedDict
from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from rlcore import Trainer, TrainingError
from rlcore.algorithms import programs
from rlcore.policy import NUMPY, ForwardPass, Spec
from rlcore.policy.networks import torso
from rlcore.training import packing

KINDS = [
    spaces.Box(-9, 9, ()),
    spaces.Discrete(3),
    spaces.Box(-9, 9, (2, 2)),
    spaces.MultiBinary(2),
    spaces.MultiDiscrete([2, 3]),
    spaces.Box(0, 9, (2,), np.int64),
]
OPTIONS = {
    "ppo": {"batch_size": 16, "epochs": 2},
    "dqn": {"batch_size": 8, "learning_starts": 32, "gradient_steps": 2, "memory": {"capacity": 500}},
}


class Plant(gym.Env):
    """Entries of every kind take turns. One in the middle has too many values to be packed."""

    action_space = spaces.Discrete(2)

    def __init__(self, entries=18, broken=None):
        named = {f"x{i:04}": deepcopy(KINDS[i % len(KINDS)]) for i in range(entries)} | {
            "x0007_part": spaces.Discrete(40)
        }
        self.observation_space, self.broken = spaces.Dict(named), broken

    def observe(self):
        shown = self.observation_space.sample()
        return shown | ({self.broken: np.full((2, 2), np.nan, np.float32)} if self.broken and self.time == 9 else {})

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), float(action), self.time == 12, False, {}


def trainer_on(agent, **kwargs):
    settings = {"environment": {"count": 2, "kwargs": kwargs, "workers": 0}}
    return Trainer(Plant, agent, 256, settings=settings, rollout_steps=16, network={"hidden": [8]}, **OPTIONS[agent])


def saved(trainer):
    snapshot = trainer._core.snapshot()
    return snapshot.state | {f"memory/{name}": np.array(value) for name, value in snapshot.memory.items()}


@pytest.mark.parametrize("agent", OPTIONS)
def test_a_packed_run_goes_on_from_an_unpacked_one_as_that_does_and_resumes_exactly(agent, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(packing, "MIN_ENTRIES", 10_000)
        patch.setattr(programs, "_programs", OrderedDict())
        plain = trainer_on(agent)
        plain.run(128)
        plain.save(tmp_path / "plain")
        plain.run()
    packed = Trainer.load(tmp_path / "plain", Plant)
    assert packed._core.learner.packing.groups and not plain._core.learner.packing.groups
    packed.run(64)
    packed.save(tmp_path / "packed")
    packed.run()
    resumed = Trainer.load(tmp_path / "packed", Plant)
    resumed.run()

    assert saved(packed).keys() == saved(plain).keys()
    for name, value in saved(packed).items():
        np.testing.assert_allclose(value, saved(plain)[name], rtol=1e-3, atol=1e-5, err_msg=name)
        np.testing.assert_array_equal(value, saved(resumed)[name], err_msg=name)


def test_the_program_does_not_grow_with_the_entries():
    def size(entries):
        trainer = trainer_on("ppo", entries=entries)
        trainer.run(1)
        (program,) = trainer._core.compiled.run.programs.values()
        return len(program.library)

    assert size(180) < 1.2 * size(18)


def test_a_torso_names_an_input_that_is_missing():
    network = torso("actor", {name: Spec("float", (2,)) for name in "ab"}, {"branches": {}, "layers": []})
    with pytest.raises(KeyError, match="'b'"):
        network.apply(ForwardPass(NUMPY, {}, (1,), {}), {"a": np.zeros((1, 2), np.float32)})


def test_an_error_names_the_entry():
    with pytest.raises(TrainingError, match="'x0008' is not finite"):
        trainer_on("ppo", broken="x0008").run()
