"""The replay buffer and its batches, against a plain list of the episodes that were played."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box
from library.kit import Spaces, algorithm_on, random_params

from rlcore import InputError
from rlcore.algorithms.networks import current_features, next_features
from rlcore.memory import priorities
from rlcore.memory.batch import Batch
from rlcore.memory.replay import Replay, Rows, allocate, fill, size_in_bytes, used_rows
from rlcore.memory.sampling import SequenceSpec, read_batch
from rlcore.ops import tf
from rlcore.ops.hyperparameters import Hyperparameters
from rlcore.ops.random import TensorRandom
from rlcore.policy.arrays import NUMPY
from rlcore.policy.modules import ForwardPass, Module
from rlcore.policy.networks import torso
from rlcore.policy.specs import Spec
from rlcore.training.off_policy import OffPolicyLearner

pytestmark = pytest.mark.quick

COPIES, LENGTH, STEPS, DISCOUNT = 3, 23, 4, 0.5
TORSO = torso("t", {"x": Spec("float")}, {"branches": {}, "layers": [{"type": "gru", "size": 2}]})
PARAMS = {
    name: 0.5 * value for name, value in random_params({n: batch.shape for n, batch in TORSO.weights.items()}).items()
}
STACK = Module(lambda p, x: tf.reshape(tf.stack([x["past/2/x"], x["past/1/x"], x["x"]], -1), (-1, 3)), (3,))


def mask_of(x):
    return np.stack([np.asarray(x) // bit % 2 == 1 for bit in (1, 2, 4, 8)], -1)


@dataclass
class Episode:
    """Every observation is a number of its own. The step from x has the action x and the reward x / 2."""

    seen: list = field(default_factory=list)
    hidden: list = field(default_factory=lambda: [np.zeros(2, np.float32)])
    """The recurrent state before each observation, and after the last."""
    terminated: bool = False
    over: bool = False

    def show(self, x):
        p = ForwardPass(NUMPY, PARAMS, (1,), {"t/0/h": self.hidden[-1][None]})
        self.hidden.append(TORSO.apply(p, {"x": np.sin(np.float32([x]))})[0])
        self.seen.append(x)

    def stack(self, age):
        return [self.seen[max(age - back, 0)] for back in (2, 1, 0)]

    def target(self, age, horizon):
        """The return, the discount that is left, and the age of the state to bootstrap from."""
        end = min(age + horizon, len(self.seen) - 1)
        total = sum(DISCOUNT**j * x / 2 for j, x in enumerate(self.seen[age:end]))
        return total, 0 if self.terminated and end == len(self.seen) - 1 else DISCOUNT ** (end - age), end


class Game:
    """Plays episodes that terminate, are cut short or are abandoned, in rollouts that may end early."""

    def __init__(self, spec, prioritized=False, recurrent=False):
        fields = {"states/x": ((), "float32"), "masks/a": ((4,), "bool"), "actions/a": ((), "int64")}
        fields |= {"internals/t/0/h": ((2,), "float32")} if recurrent else {}
        self.spec, self.replay = spec, Replay(fields, COPIES * LENGTH - 1, COPIES, spec.past, prioritized)
        self.variables, self.head = allocate(self.replay.layout, True), tf.constant([-1] * COPIES, tf.int64)
        self.rng, self.count = np.random.default_rng(0), 0
        self.rows = [[] for _ in range(COPIES)]
        """For each copy, the episode and the age of every observation so far."""

    def _show(self, copy, episode):
        self.count += 1
        self.rows[copy].append((episode, len(episode.seen)))
        episode.show(self.count)

    def _step(self, copy):
        if not self.rows[copy] or self.rows[copy][-1][0].over:
            self._show(copy, Episode())
        episode, age = self.rows[copy][-1]
        self._show(copy, episode)
        ending = self.rng.choice(["terminated", "truncated", "abandoned", ""], p=[0.1, 0.1, 0.1, 0.7])
        episode.terminated, episode.over = ending == "terminated", bool(ending)
        return *episode.seen[-2:], age, episode.terminated, ending == "truncated", 1, *episode.hidden[age]

    def play(self):
        table = np.tile(np.float32([-1, -1, 0, 1, 1, 0, 9, 9]), (STEPS, COPIES, 1))
        for copy in range(COPIES):
            for time in range(min(STEPS, self.rng.integers(2 * STEPS))):
                table[time, copy] = self._step(copy)
        x, after, age, terminated, truncated, valid = np.moveaxis(table[..., :6], -1, 0)
        batch = Batch(
            *({"x": x}, {"a": mask_of(x)}, {"t/0/h": table[..., 6:]}, {"a": x.astype("int64")}, x / 2),
            *(terminated > 0, truncated > 0, {"x": after}, {"a": mask_of(after)}, age.astype("int64"), valid, {}),
        )
        self.head = self.replay.add(self.variables, self.head, tf.nest.map_structure(tf.constant, batch), 1.0)

    def is_step(self, copy, position):
        return any(age < len(episode.seen) - 1 for episode, age in self.rows[copy][position : position + 1])

    def drawable(self):
        """The rows before each copy's last whose past is still there."""
        return [
            (copy, position)
            for copy, rows in enumerate(self.rows)
            for position in range(len(rows) - LENGTH + self.spec.past if len(rows) > LENGTH else 0, len(rows) - 1)
        ]

    def batch(self, horizon, preprocess=dict):
        start = Rows(*tf.unstack(tf.constant(self.drawable(), tf.int64), axis=1))
        hyper = Hyperparameters({"discount": tf.constant(DISCOUNT), "horizon": tf.constant(float(horizon))})
        reward = partial(self.replay.read, self.variables, "reward")
        return read_batch(self.replay, self.variables, self.head, start, self.spec, hyper, preprocess, reward)

    def steps_of(self, batch):
        """Each valid index of the batch, with its episode and age. No other index has any weight."""
        for index, (copy, start) in enumerate(self.drawable()):
            for time, weight in enumerate(np.asarray(batch.weights[:, index])):
                assert weight == self.is_step(copy, start + time)
                if weight:
                    yield (time, index), *self.rows[copy][start + time]

    def draw(self, size):
        places, priority = self.replay.sample(self.variables, self.head, size, TensorRandom(self.count))
        return list(zip(places.copy.numpy().tolist(), places.position.numpy().tolist(), strict=True)), priority.numpy()


def test_every_observation_is_stored_once_and_the_oldest_go_first():
    game = Game(SequenceSpec(0, 1, 1, {}))
    for _ in range(25):
        game.play()
        kept = used_rows(game.variables, game.replay.rows_in_use(game.head.numpy()))["states/x"]
        assert sorted(kept[kept != 0]) == sorted(e.seen[age] for rows in game.rows for e, age in rows[-LENGTH:])
    assert min(map(len, game.rows)) > 2 * LENGTH
    assert any(len(episode.seen) == 2 and episode.over for episode, _ in game.rows[0] + game.rows[1])


@pytest.mark.parametrize("horizon", [1, 3])
def test_returns_frame_stacks_and_masks_stay_within_their_episode(horizon):
    game, discounts = Game(SequenceSpec(0, 1, 3, {"x": 2})), set()
    for _ in range(20):
        game.play()
        batch = game.batch(horizon)
        now, later = (np.asarray(look(STACK, {}, batch, None)[1])[None] for look in (current_features, next_features))
        found = [
            np.asarray(x)
            for x in (
                now,
                later,
                batch.reward,
                batch.discount,
                batch.actions["a"],
                batch.masks["a"],
                batch.next_masks["a"],
            )
        ]
        for at, episode, age in game.steps_of(batch):
            total, discount, end = episode.target(age, horizon)
            x, masks = episode.seen[age], mask_of([episode.seen[age], episode.seen[end]]).tolist()
            expected = [episode.stack(age), episode.stack(end), total, discount, x, *masks]
            assert [array[at].tolist() for array in found] == expected
            discounts.add(discount)
    assert discounts == {0, *(DISCOUNT**n for n in range(1, horizon + 1))}


@pytest.mark.parametrize(("burn_in", "length"), [(0, 1), (0, 4), (3, 4)])
def test_recurrent_sequences_give_what_stepping_through_each_episode_gives(burn_in, length):
    game = Game(SequenceSpec(burn_in, length, 2, {}), recurrent=True)
    for _ in range(4):
        for _ in range(4):
            game.play()
        batch = game.batch(2, lambda frames: {"x": tf.sin(frames["x"])})
        now, later = (
            np.reshape(look(TORSO, PARAMS, batch, None)[1], (length, -1, 2))
            for look in (current_features, next_features)
        )
        reward, discount, next_masks = map(np.asarray, (batch.reward, batch.discount, batch.next_masks["a"]))
        states = np.stack([batch.states["x"], batch.next_states["x"]], -1)
        for at, episode, age in game.steps_of(batch):
            *target, end = episode.target(age, 2)
            assert [reward[at], discount[at], *next_masks[at]] == [*target, *mask_of(episode.seen[end])]
            np.testing.assert_allclose(states[at], np.sin([episode.seen[age], episode.seen[end]]), atol=1e-5)
            np.testing.assert_allclose(
                [now[at], later[at]], [episode.hidden[age + 1], episode.hidden[end + 1]], atol=1e-5
            )


def test_burn_in_passes_no_gradient_to_the_weights():
    def gradients(burn_in):
        game, params = Game(SequenceSpec(burn_in, 2, 1, {}), recurrent=True), tf.nest.map_structure(tf.constant, PARAMS)
        game.play()
        game.play()
        batch = game.batch(1, lambda frames: {"x": tf.sin(frames["x"])})
        with tf.GradientTape() as tape:
            tape.watch(params)
            loss = tf.reduce_sum(current_features(TORSO, params, batch, None)[1] * tf.reshape(batch.weights, (-1, 1)))
        return tape.gradient(loss, params)["t/0/recurrent"].numpy()

    assert gradients(0).all()
    np.testing.assert_allclose(gradients(2), gradients(0), atol=1e-4)


def test_uniform_draws_are_even_over_all_copies_and_avoid_the_seam():
    game = Game(SequenceSpec(1, 1, 1, {"x": 2}))
    for _ in range(16):
        game.play()
        wanted = game.drawable()
        counts = Counter(game.draw(1000 * len(wanted))[0])
        assert sorted(counts) == wanted
        assert 820 < min(counts.values()) <= max(counts.values()) < 1180


def test_prioritised_draws_follow_the_priorities_and_take_only_steps_with_a_past():
    game, given = Game(SequenceSpec(1, 1, 1, {"x": 2}), prioritized=True), {}
    for _ in range(16):
        game.play()
        drawn, priority = game.draw(10_000)
        counts, steps = Counter(drawn), {place for place in game.drawable() if game.is_step(*place)}
        sure = {(copy, position) for copy, position in steps if position >= len(game.rows[copy]) - LENGTH + 3}
        assert sure <= counts.keys() <= steps
        weights = np.array([given.get(place, 1) for place in counts])
        np.testing.assert_allclose(list(counts.values()), 10_000 * weights / weights.sum(), atol=2.1)
        np.testing.assert_array_equal(priority, [given.get(place, 1) for place in drawn])
        changed = {place: float(game.rng.integers(1, 9)) for place in list(counts)[::3]}
        slots = game.replay.slots(Rows(*np.transpose(list(changed))))
        game.replay.prioritize(game.variables, slots, np.float32(list(changed.values())))
        given |= changed


@pytest.mark.parametrize("slots", [5, 32, 33, 40_000])
def test_sum_tree_never_draws_an_empty_slot_even_at_the_very_ends(slots):
    levels, rng = [tf.Variable(tf.zeros(shape)) for shape in priorities.level_shapes(slots)], np.random.default_rng(0)
    values = np.float32(10 ** rng.uniform(-6, 3, slots) * (np.arange(slots) % 3 == 1))
    for written in (np.full(slots, 1e9, np.float32), values):
        priorities.set_priorities(levels, tf.range(slots, dtype=tf.int64), written)
    ends = np.cumsum(values, dtype=float) / values.sum(dtype=float)
    shares = np.float32([0, 1, *ends[:2000], *rng.random(2000)])
    drawn, priority = map(np.asarray, priorities.sample(levels, tf.constant(shares)))
    assert (priority > 0).all() and (priority == values[drawn]).all()
    assert (np.r_[0, ends][drawn] - 1e-5 <= shares).all() and (shares <= ends[drawn] + 1e-5).all()


def test_content_copies_nothing_and_fills_another_memory_piece_by_piece(monkeypatch):
    monkeypatch.setattr("rlcore.memory.replay._CHUNK_BYTES", 20)
    game = Game(SequenceSpec(0, 1, 1, {}), prioritized=True)
    game.play()
    rows = game.replay.rows_in_use(game.head.numpy())
    content, other = used_rows(game.variables, rows), allocate(game.replay.layout, True)
    assert len(content["reward"]) == COPIES * max(map(len, game.rows))
    assert np.shares_memory(content["states/x"], used_rows(game.variables, rows)["states/x"])
    fill(other, content)
    np.testing.assert_equal(used_rows(other, rows), content)
    with pytest.raises(ValueError, match="masks/a has the shape"):
        fill(other, content | {"masks/a": content["masks/a"][:, :2]})


def atari_layout(capacity):
    steps = [{"type": "resize", "height": 84, "width": 84}, "grayscale", {"type": "sequence", "length": 4}]
    screen = Spaces(Box(0, 255, (210, 160, 3), np.uint8))
    algorithm = algorithm_on(screen, type="rainbow", preprocessing=steps, memory={"capacity": capacity})
    return OffPolicyLearner(algorithm, 4, 8).replay.layout


def test_a_step_of_stacked_frames_takes_the_room_of_one_frame():
    assert 84 * 84 < size_in_bytes(atari_layout(100_000)) / 100_000 < 84 * 84 + 50


def test_memory_that_cannot_fit_is_refused_with_both_sizes():
    with pytest.raises(InputError, match=r"needs 70,8\d\d\.\d GB, but [\d,.]+ GB are free.*agent\.memory\.capacity"):
        allocate(atari_layout(10**10), True)
