"""The memories, against plain lists of what was put into them."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlcore.memory import priorities
from rlcore.memory.batch import Batch
from rlcore.memory.queue import EpisodeQueue
from rlcore.memory.replay import Replay, allocate, used_rows
from rlcore.ops import tf
from rlcore.ops.random import TensorRandom

pytestmark = pytest.mark.quick


@st.composite
def courses(draw):
    """Whether each step ends its episode, by rollout, time and copy."""
    shape = draw(st.tuples(st.integers(1, 5), st.integers(1, 4), st.integers(1, 3)))
    size = int(np.prod(shape))
    return np.reshape(draw(st.lists(st.booleans(), min_size=size, max_size=size)), shape)


def played(ends):
    """Rollouts in which every observation is a number of its own, and each copy's episodes as lists of those."""
    numbers, episodes, rollouts = iter(range(1, 10**6)), [[] for _ in range(ends.shape[2])], []
    for ended in ends:
        x, after, age = np.zeros((3, *ended.shape), np.float32)
        for time, copy in np.ndindex(ended.shape):
            own = episodes[copy]
            if not own or own[-1][-1] < 0:
                own.append([next(numbers)])
            own[-1].append(next(numbers) * (-1 if ended[time, copy] else 1))  # A last observation is negative.
            x[time, copy], after[time, copy], age[time, copy] = *own[-1][-2:], len(own[-1]) - 2
        flags, rest = (ended, np.zeros_like(ended)), (age.astype(np.int64), np.ones_like(x), {})
        rollouts.append(Batch({"x": x}, {}, {}, {}, x, *flags, {"x": after}, {}, *rest))
    return rollouts, episodes


@settings(max_examples=40)
@given(courses(), st.integers(9, 30), st.booleans())
def test_a_replay_memory_holds_the_latest_rows_and_draws_only_steps_that_happened(ends, length, prioritized):
    (rollouts, episodes), copies = played(ends), ends.shape[2]
    replay = Replay({"states/x": ((), "float32")}, length * copies, copies, 0, prioritized)
    variables, head = allocate(replay.layout, True), tf.constant([-1] * copies, tf.int64)
    for rollout in rollouts:
        head = replay.add(variables, head, tf.nest.map_structure(tf.constant, rollout), 1.0)
    latest = [[x for episode in own for x in episode][-length:] for own in episodes]
    kept = used_rows(variables, replay.rows_in_use(head.numpy()))["states/x"]
    assert sorted(kept[kept != 0]) == sorted(x for rows in latest for x in rows)

    places, _ = replay.sample(variables, head, 400, TensorRandom(0))
    x, reward, is_step = (replay.read(variables, name, places).numpy() for name in ("states/x", "reward", "is_step"))
    after = replay.read(variables, "states/x", places.shifted(1)).numpy()
    steps = {pair for rows in latest for pair in pairwise(rows) if pair[0] > 0}
    assert set(zip(x[is_step], after[is_step], strict=True)) <= steps
    assert is_step.any() and (reward == x)[is_step].all()


@given(courses(), st.lists(st.booleans(), min_size=5, max_size=5))
def test_a_queue_gives_each_ended_episode_once_and_whole_whenever_it_is_saved(ends, saves):
    (rollouts, episodes), queue, found = played(ends), EpisodeQueue(ends.shape[2]), []
    for rollout, save in zip(rollouts, saves, strict=False):
        queue.add(rollout)
        if save:
            content, queue = queue.state_dict(), EpisodeQueue(ends.shape[2])
            queue.load_state_dict(content)
    if len(queue):
        batch = queue.take()
        valid = batch.valid > 0
        found = [part.tolist() for part in np.split(batch.reward[valid], np.flatnonzero(batch.done[valid]) + 1)[:-1]]
    assert sorted(found) == sorted(episode[:-1] for own in episodes for episode in own if episode[-1] < 0)


@settings(max_examples=50)
@given(st.integers(1, 2000), st.data())
def test_a_sum_tree_draws_as_a_search_through_the_running_total_does(slots, data):
    changes = st.dictionaries(st.integers(0, slots - 1), st.integers(0, 8), min_size=1, max_size=20)
    levels, plain = [tf.Variable(tf.zeros(shape)) for shape in priorities.level_shapes(slots)], np.zeros(slots)
    for change in [*data.draw(st.lists(changes, max_size=3)), {slots // 2: 1}]:
        plain[list(change)] = list(change.values())
        priorities.set_priorities(levels, tf.constant(list(change), tf.int64), np.float32(list(change.values())))
    middles = np.arange(plain.sum()) + 0.5
    drawn, priority = priorities.sample(levels, tf.constant(middles / plain.sum(), tf.float32))
    np.testing.assert_array_equal(drawn, np.searchsorted(plain.cumsum(), middles))
    np.testing.assert_array_equal(priority, plain[drawn])
