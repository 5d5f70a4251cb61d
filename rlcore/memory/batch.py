"""The batch of transitions that drivers give to learners, and learners to algorithms."""

from typing import NamedTuple

from rlcore.ops import tf
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy.arrays import Array, Arrays, Random, under
from rlcore.policy.modules import ForwardPass


class Batch(NamedTuple):
    """Transitions. Every array is `[time, batch, ...]`."""

    states: Arrays
    """Drivers give preprocessing's frames here, and algorithms get its outputs."""
    masks: Arrays
    internals: Arrays
    """The recurrent state before the step."""
    actions: Arrays
    """In the agent's units: choices count from 0, and floats are not yet scaled or clipped."""
    reward: Array
    terminated: Array
    truncated: Array
    next_states: Arrays
    """The real next observation, also after an episode's last step."""
    next_masks: Arrays
    age: Array
    """How many steps of its episode came before this one."""
    valid: Array
    """1 for a transition and 0 for padding. It weights every mean."""
    extras: Arrays
    """What the algorithm added in `prepare`."""

    @property
    def done(self) -> Array:
        return self.terminated | self.truncated

    def stepwise(self, params: Arrays, random: Random | None = None) -> ForwardPass:
        """A pass over each step by itself, from its stored recurrent state.

        Running a network on `states` and then on `next_states` in the same pass continues each step's episode.
        """
        rows = {name: tf.reshape(x, (-1, *x.shape[2:])) for name, x in self.internals.items()}
        return ForwardPass(TENSORFLOW, params, tuple(self.reward.shape), rows, random=random, learning=bool(random))

    def unrolled(self, params: Arrays, random: Random | None = None) -> ForwardPass:
        """A pass along time from the first step's recurrent state, so that gradients flow through it."""
        if not self.internals or self.reward.shape[0] == 1:
            return self.stepwise(params, random)
        first = tf.pad(self.done[:-1], [(1, 0), (0, 0)])
        start = {name: x[0] for name, x in self.internals.items()}
        return ForwardPass(TENSORFLOW, params, tuple(self.reward.shape), start, first, random, learning=bool(random))


def to_arrays(batch: Batch) -> dict[str, Array]:
    """A batch as arrays by flat name, for a checkpoint."""
    arrays: dict[str, Array] = {}
    for field, value in batch._asdict().items():
        arrays |= {f"{field}/{name}": x for name, x in value.items()} if isinstance(value, dict) else {field: value}
    return arrays


def from_arrays(arrays: Arrays) -> Batch:
    """The inverse of `to_arrays`. Other names are ignored."""
    return Batch._make(arrays[field] if field in arrays else under(f"{field}/", arrays) for field in Batch._fields)
