"""The batches that algorithms learn from: `Batch` for a rollout, and `ReplayBatch` for a sample from replay."""

from typing import NamedTuple, TypedDict

from rlcore.ops import tf
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy import ForwardPass
from rlcore.policy.arrays import Array, Arrays, Random, under


class Extras(TypedDict, total=False):
    """What an on-policy algorithm's `prepare` computes once for a rollout. An algorithm may add keys of its own."""

    log_probs: Array
    """Of the actions taken, under the policy before the update, as `[time, batch, element]`."""
    advantage: Array
    target: Array
    """The return that the critic is fitted to."""
    costs: Array
    multipliers: Array
    """For the learner alone: each step's costs, as `[time, batch, metric]`, and each metric's Lagrange multiplier."""


class Batch(NamedTuple):
    """Transitions. Every array is `[time, batch, ...]`."""

    states: Arrays
    """Observations by name. Collectors give them resized, and algorithms get them fully preprocessed."""
    masks: Arrays
    """The allowed values of each masked action."""
    internals: Arrays
    """The recurrent state before the step."""
    actions: Arrays
    """In the agent's units: choices count from 0, and bounded floats span -1 to 1, but are not clipped to that."""
    reward: Array
    terminated: Array
    truncated: Array
    next_states: Arrays
    """The real next observation, also after an episode's last step."""
    next_masks: Arrays
    age: Array
    """How many steps of its episode came before this one."""
    valid: Array
    """1 for a transition and 0 for padding. Take means with `weighted_mean(x, batch.valid)`."""
    extras: Extras

    @property
    def done(self) -> Array:
        return self.terminated | self.truncated

    def stepwise(self, params: Arrays, random: Random | None = None) -> ForwardPass:
        """A forward pass that starts each step from its own stored recurrent state.

        A network that is run on `states` and then on `next_states` in this pass carries that state between the two.
        """
        rows = {name: tf.reshape(x, (-1, *x.shape[2:])) for name, x in self.internals.items()}
        return ForwardPass(TENSORFLOW, params, tuple(self.reward.shape), rows, random=random, learning=bool(random))

    def unrolled(self, params: Arrays, random: Random | None = None) -> ForwardPass:
        """A forward pass along time from the first step's recurrent state, for backpropagation through time."""
        if not self.internals or self.reward.shape[0] == 1:
            return self.stepwise(params, random)
        first = tf.pad(self.done[:-1], [(1, 0), (0, 0)])
        start = {name: x[0] for name, x in self.internals.items()}
        return ForwardPass(TENSORFLOW, params, tuple(self.reward.shape), start, first, random, learning=bool(random))


class RecurrentContext(NamedTuple):
    """The stored sequence around a `ReplayBatch`, over which a recurrent network is unrolled."""

    states: Arrays
    """`[burn_in + time + horizon, batch, ...]`: the burn-in steps, the batch's steps, and those to bootstrap from."""
    internals: Arrays
    """The recurrent state that was stored before the first of them."""
    first: Array
    """Marks the steps that begin an episode."""
    burn_in: int
    next_index: Array
    """Where each of the batch's `next_states` lies in the sequence."""


class ReplayBatch(NamedTuple):
    """n-step transitions. Every array is `[time, batch, ...]`, and time is 1 unless the agent is recurrent.

    The bootstrap target of a step is `reward + discount * value(next_states)`.
    """

    states: Arrays
    """Preprocessed observations by name."""
    masks: Arrays
    actions: Arrays
    reward: Array
    """The discounted sum of n rewards. n is the `horizon` setting, or less at the end of an episode."""
    discount: Array
    """The discount factor to the power of n, or 0 if the episode terminated."""
    next_states: Arrays
    """The observations n steps later."""
    next_masks: Arrays
    weights: Array
    """Each step's weight in a loss: its importance-sampling weight, or 0 for a row that holds only an episode's last
    observation. Take means with `weighted_mean(x, batch.weights)`."""
    context: RecurrentContext | None = None


def to_arrays(batch: Batch) -> dict[str, Array]:
    """A batch as arrays by flat name, for a checkpoint."""
    arrays: dict[str, Array] = {}
    for field, value in batch._asdict().items():
        arrays |= {f"{field}/{name}": x for name, x in value.items()} if isinstance(value, dict) else {field: value}
    return arrays


def from_arrays(arrays: Arrays) -> Batch:
    """The inverse of `to_arrays`. Other names are ignored."""
    return Batch._make(arrays[field] if field in arrays else under(f"{field}/", arrays) for field in Batch._fields)
