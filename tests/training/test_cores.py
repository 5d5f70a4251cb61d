"""Further cores speed a run up, and change no result."""

import json
import os
import subprocess
import sys
import threading

import gymnasium as gym
import numpy as np
import pytest
from agents import ROLLOUT, differences, flat_state, make
from forks import fork_variables

import rlcore
from rlcore.algorithms import build_algorithm
from rlcore.config import Settings, resolve
from rlcore.envs import inspect_environment
from rlcore.memory.batch import Batch
from rlcore.ops.initializers import initialize
from rlcore.training.core import TrainingCore

# Eigen would split the sums over these 2,048 rows among the threads.
PROGRAM = """
import hashlib, json, sys
from rlcore import Trainer
from rlcore.backend import cores
from rlcore.ops import tf

cores.usable_cores = lambda: int(sys.argv[1])
trainer = Trainer({"id": "CartPole-v1", "count": 64}, "ppo", 4096, batch_size=int(sys.argv[2]), epochs=2)
trainer.run()
digest = hashlib.sha256(b"".join(x.tobytes() for x in trainer.policy().params.values())).hexdigest()
print(json.dumps([tf.config.threading.get_intra_op_parallelism_threads(), digest]))
"""


def test_a_large_update_gets_the_cores_that_are_free_and_rounds_as_on_one():
    def start(cores, batch_size):
        command = [sys.executable, "-c", PROGRAM, str(cores), str(batch_size)]
        return subprocess.Popen(command, env=os.environ | fork_variables(), stdout=subprocess.PIPE)

    processes = [start(1, 2048), start(2, 2048), start(16, 2048), start(16, 64)]
    threads, digests = zip(*(json.loads(each.communicate()[0]) for each in processes), strict=True)
    assert threads == (1, 2, 3, 0)  # 0 leaves the default of one thread.
    assert len(set(digests[:3])) == 1


def cartpole(**options):
    return make(
        "CartPole-v1", "ppo", 40 * ROLLOUT, evaluation={"every": 10 * ROLLOUT, "selection_share": None}, **options
    )


def test_training_goes_on_during_an_evaluation_which_sees_and_saves_the_weights_from_before(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(TrainingCore, "begin_call", lambda *_: False)
        in_turn = cartpole()
        in_turn.run(10 * ROLLOUT)
        first, after_a_round = in_turn.select(), flat_state(in_turn)
        score = in_turn.fit()
    with cartpole() as ahead:
        ahead.run(10 * ROLLOUT)
        assert ahead.select() == first and ahead._core.calls_ahead and ahead.steps == 10 * ROLLOUT
        ahead.save(tmp_path)
        assert ahead.fit() == score
    assert not [thread for thread in threading.enumerate() if thread in ahead._core._lookahead._thread._threads]
    assert not differences(flat_state(ahead), flat_state(in_turn)) and ahead.best_steps == in_turn.best_steps
    assert not differences(flat_state(rlcore.Trainer.load(tmp_path)), after_a_round)


def test_work_that_was_begun_from_other_weights_is_dropped():
    trainers = ahead, in_turn = cartpole(), cartpole()
    for trainer in trainers:
        trainer.run(10 * ROLLOUT)
    ahead.select()
    for trainer in trainers:
        trainer._core.assign(flat_state(cartpole(seed=5)))
        trainer.run()
    assert not differences(flat_state(ahead), flat_state(in_turn))


class Pictures(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 255, (8, 8, 1), np.uint8), gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return self.observation_space.sample(), {}


@pytest.mark.parametrize("end", [None, "terminated", "truncated"])
def test_a_convolutional_critic_reuses_a_value_only_for_the_same_observation(end):
    settings = resolve(Settings, {"environment": "-", "agent": {"type": "ppo"}})
    algorithm = build_algorithm(settings, inspect_environment(Pictures))
    images = np.random.default_rng(0).integers(256, size=(6, 2, 8, 8, 1), dtype=np.uint8)
    after, flags = images[1:].copy(), {name: np.zeros((5, 2), bool) for name in ("terminated", "truncated")}
    if end:
        after[2, 1], flags[end][2, 1] = 255 - after[2, 1], True
    fields = dict.fromkeys(Batch._fields) | flags | {"internals": {}, "reward": np.zeros((5, 2))}
    batch = Batch(**fields | {"states": {"state": images[:-1]}, "next_states": {"state": after}})
    p, networks = batch.stepwise(initialize(algorithm.weights, 0)), algorithm.networks
    found, used = networks.next_value(p, batch, networks.value(p, batch.states)).numpy(), ~flags["terminated"]
    np.testing.assert_allclose(found[used], networks.value(p, batch.next_states).numpy()[used], atol=1e-6)
