"""Reads windows out of a replay memory: steps to learn from, with the past and the future that they need."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from rlcore.memory.replay import Places, Replay, Variables
from rlcore.ops import tf
from rlcore.ops.returns import n_step_return
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy.arrays import Array, Arrays, Random
from rlcore.policy.modules import ForwardPass, Module
from rlcore.policy.preprocessing import past_name


@dataclass(frozen=True)
class Span:
    """The extent of a window."""

    burn_in: int
    """Steps before the first that only refresh the recurrent state."""
    length: int
    """Steps to learn from. It is 1 without recurrence."""
    horizon: int
    """The most rewards in a return."""
    frames: Mapping[str, int]
    """For each state, the earlier frames that preprocessing needs."""

    @property
    def past(self) -> int:
        return self.burn_in + max(self.frames.values(), default=0)


@dataclass(frozen=True)
class Windows:
    """What an off-policy algorithm learns from. The public arrays are `[time, batch, ...]`.

    A step's target is `reward + discount * value`, with the value of the state that `later` looks at.
    """

    masks: Arrays
    actions: Arrays
    reward: Array
    """The discounted sum of up to `horizon` rewards, which stops at the episode's end."""
    discount: Array
    """What is left of the discount after them, and 0 if the episode terminated."""
    next_masks: Arrays
    valid: Array
    """The weight of each step: 0 for a gap, and the importance weight under prioritised replay."""

    _inputs: Arrays
    """Without recurrence, the step's and the later state. With it, every state of the window."""
    _internals: Arrays
    _first: Array
    _later: Array
    _burn_in: int

    def now(self, torso: Module, params: Arrays, random: Random, learning: bool = True) -> tuple[ForwardPass, Array]:
        """A torso's rows of features for the steps' states, and the pass in which heads can go on from them."""
        p = ForwardPass(TENSORFLOW, params, tuple(self.reward.shape), {}, random=random, learning=learning)
        return p, self._run(torso, p, self._burn_in, self._burn_in + p.lead[0])

    def later(self, torso: Module, params: Arrays, random: Random) -> tuple[ForwardPass, Array]:
        """The same for the states from which the steps bootstrap."""
        p = ForwardPass(TENSORFLOW, params, tuple(self.reward.shape), {}, random=random)
        if not self._internals:
            return p, self._run(torso, p, 1, 2)
        rows = tf.reshape(self._later * p.lead[1] + np.arange(p.lead[1]), [-1])
        return p, tf.gather(self._run(torso, p, 0, self._first.shape[0]), rows)

    def _run(self, torso: Module, p: ForwardPass, start: int, stop: int) -> Array:
        def part(p: ForwardPass, start: int, stop: int) -> Array:
            first = self._first[start:stop] if self._internals else None
            inner = replace(p, lead=(stop - start, p.lead[1]), first=first)
            return torso.apply(inner, {name: value[start:stop] for name, value in self._inputs.items()})

        p.internals.update(self._internals)
        if self._internals and start:
            frozen = {name: tf.stop_gradient(p.params[name]) for name in torso.weights}
            part(replace(p, params=frozen, learning=False), 0, start)
        return part(p, start, stop)


def read_windows(
    replay: Replay,
    variables: Variables,
    head: Array,
    start: Places,
    span: Span,
    hyper: Arrays,
    preprocess: Callable[[Arrays], Arrays],
    scale_reward: Callable[[Array], Array],
) -> Windows:
    """The windows whose first step to learn from is at `start`.

    A recurrent window runs on into the copy's next episode, with a fresh recurrent state, so that every step is
    learned from equally often.
    """

    def read(name: str, places: Places) -> Array:
        return replay.read(variables, name, places)

    steps = start.shifted(np.arange(span.length)[:, None])
    ahead = steps.shifted(np.arange(span.horizon)[:, None, None])
    usable = read("is_step", ahead) & (ahead.position < tf.gather(head, start.copy))
    reward, discount, taken = n_step_return(
        scale_reward(read("reward", ahead)), read("terminated", ahead), usable, hyper["discount"], hyper["horizon"]
    )
    recurrent = any(name.startswith("internals/") for name in replay.fields)
    if recurrent:
        shown = start.shifted(np.arange(-span.burn_in, span.length + span.horizon)[:, None])
    else:
        shown = start.shifted(tf.pad(taken, [(1, 0), (0, 0)]))
    frames, age = replay.read_all(variables, "states", shown), read("age", shown)
    for name, count in span.frames.items():
        for back in range(1, count + 1):
            frames[past_name(name, back)] = read(f"states/{name}", shown.shifted(-tf.minimum(age, back)))
    return Windows(
        masks=replay.read_all(variables, "masks", steps),
        actions=replay.read_all(variables, "actions", steps),
        reward=reward,
        discount=discount,
        next_masks=replay.read_all(variables, "masks", steps.shifted(taken)),
        valid=tf.cast(usable[0], tf.float32),
        _inputs=preprocess(frames),
        _internals=replay.read_all(variables, "internals", start.shifted(-span.burn_in)),
        _first=age == 0,
        _later=span.burn_in + np.arange(span.length)[:, None] + taken,
        _burn_in=span.burn_in,
    )
