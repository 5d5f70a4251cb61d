"""The queue of whole episodes, and the updates that wait for it."""

import logging

import gymnasium as gym
import numpy as np
import pytest

from rlcore import Trainer
from rlcore.collectors.base import Collector, Rollout
from rlcore.collectors.whole_episodes import WholeEpisodes
from rlcore.config import Settings, resolve
from rlcore.memory import queue
from rlcore.memory.batch import Batch
from rlcore.memory.queue import EpisodeQueue
from rlcore.ops import tf

pytestmark = pytest.mark.quick


def rollout(ages, ended=(), first=0):
    """`ages` has a row for each copy. A step's reward is its number, and those in `ended` terminate."""
    age = np.array(ages).T
    number = first + np.arange(age.size, dtype=np.float32).reshape(age.shape[::-1]).T
    states, flag = {"a/b": number[..., None], "c": number.astype(np.uint8)}, np.isin(number, ended)
    return Batch(
        *(states, {}, {"actor/0/h": -number}, {"a": age}, number, flag, np.zeros_like(flag)),
        *({name: value + 1 for name, value in states.items()}, {}, age, np.ones_like(number), {}),
    )


def episodes(batch):
    """The numbers of each episode's steps."""
    valid = batch.valid[:, 0] > 0
    *whole, rest = np.split(batch.reward[valid, 0], np.flatnonzero(batch.done[valid, 0]) + 1)
    assert not len(rest)
    np.testing.assert_array_equal(batch.states["a/b"][..., 0], batch.reward)
    return [episode.tolist() for episode in whole]


def test_only_whole_episodes_come_out_and_running_ones_keep_their_steps():
    waiting = EpisodeQueue(2)
    waiting.add(rollout([[0, 1, 0], [0, 1, 2]], ended=[1]))
    assert len(waiting) == 1 and episodes(waiting.take()) == [[0, 1]] and len(waiting) == 0
    waiting.add(rollout([[1, 0, 0], [3, 4, 5]], ended=[10, 11, 15], first=10))
    assert episodes(waiting.take()) == [[2, 10], [11], [3, 4, 5, 13, 14, 15]]


def test_no_step_is_lost_or_doubled_whenever_the_queue_is_emptied_or_saved():
    rng, copies, time = np.random.default_rng(0), 3, 5
    waiting, running, wanted, found = EpisodeQueue(copies), [[] for _ in range(copies)], [], []
    for turn in range(20):
        ages, ended = np.zeros((copies, time), int), []
        for number, (copy, step) in enumerate(np.ndindex(copies, time), turn * copies * time):
            ages[copy, step] = len(running[copy])
            running[copy].append(number)
            if rng.random() < 0.2:
                ended.append(number)
                wanted.append(running[copy])
                running[copy] = []
        waiting.add(rollout(ages, ended, turn * copies * time))
        if turn % 3 == 0:
            content, waiting = waiting.state_dict(), EpisodeQueue(copies)
            waiting.load_state_dict(content)
        if len(waiting) >= (1 if turn == 19 else 5):
            found += episodes(waiting.take())
    assert found == wanted


def test_abandoned_episode_is_cut_short_and_keeps_its_last_observation():
    waiting, first = EpisodeQueue(2), rollout([[0, 1], [0, 1]])
    waiting.add(first)
    waiting.add(rollout([[2, 3], [0, 1]], first=10))
    batch = waiting.take()
    assert episodes(batch) == [[2, 3]] and batch.next_states["c"][1] == 4
    assert not batch.terminated.any() and not first.truncated.any()


def test_endless_episode_comes_out_in_parts(monkeypatch):
    monkeypatch.setattr(queue, "MAX_EPISODE", 4)
    waiting = EpisodeQueue(1)
    for first in range(0, 10, 2):
        waiting.add(rollout([[first, first + 1]], first=first))
    assert episodes(waiting.take()) == [[0, 1, 2, 3], [4, 5, 6, 7]]


@pytest.mark.parametrize(("steps", "size"), [(1, 256), (256, 256), (257, 512), (512, 512), (1025, 2048)])
def test_steps_are_padded_to_a_power_of_two(steps, size):
    waiting = EpisodeQueue(1)
    waiting.add(rollout([range(steps)], ended=[steps - 1]))
    batch = waiting.take()
    assert {x.shape[:2] for x in tf.nest.flatten(batch)} == {(size, 1)}
    np.testing.assert_array_equal(batch.valid[:, 0], np.float32(np.arange(size) < steps), strict=True)


class Scripted(Collector):
    """Two rollouts, in which two episodes end, and then two more."""

    def collect(self, state, hyper, index):
        first = rollout([[0, 1, 0], [0, 0, 1]], ended=[1, 3])
        return Rollout(rollout([[1, 0, 1], [2, 3, 0]], ended=[10, 14], first=10) if index else first, 6, {}, {})


def test_collector_waits_for_its_episodes_and_goes_on_from_its_saved_state():
    given = {"environment": {"id": "-", "count": 2}, "agent": {"type": "vpg", "batch_episodes": 3}}
    first, second = (WholeEpisodes(Scripted(), resolve(Settings, given)) for _ in range(2))
    assert first.state_dict() == {}
    assert first.collect({}, {}, 0) == (None, 6, {}, {})
    second.load_state_dict(first.state_dict() | {"number": np.zeros(2)})
    batch, copied = (each.collect({}, {}, 1).batch for each in (first, second))
    assert episodes(batch) == [[0, 1], [3], [2, 10], [4, 5, 13, 14]]
    tf.nest.map_structure(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), batch, copied)


def test_run_in_which_too_few_episodes_end_says_that_it_learned_nothing(caplog):
    with Trainer(gym.make("Pendulum-v1"), "vpg", steps=256) as trainer, caplog.at_level(logging.WARNING):
        trainer.run()
    assert trainer.updates == 0 and "needs 4 whole episodes, and 1 ended" in caplog.text
