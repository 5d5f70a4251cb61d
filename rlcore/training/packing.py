"""Packs an observation of many named entries into a few vectors, for the compiled update only.

XLA compiles a dozen kernels for each entry, which takes minutes for a thousand. Everything outside the update keeps
the names: collectors, error messages, policies and checkpoints.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from rlcore.algorithms.base import Algorithm
from rlcore.memory.batch import Batch
from rlcore.ops import State, tf
from rlcore.policy import Array, Arrays, Spec, Specs
from rlcore.policy.arrays import Namespace
from rlcore.policy.networks import JOINED
from rlcore.policy.preprocessing import Preprocessing
from rlcore.training.time_limit import BY_ELEMENT

MIN_ENTRIES = 16
_MAX_CHOICES = 16
"""The one-hot codes of a whole rollout are in memory at once."""
_NORMALIZED = [{"type": "running_normalization"}]
_MEAN, _VARIANCE, _COUNT = (f"normalizer/states/{{}}/0/{part}" for part in ("mean", "variance", "count"))

Groups = Mapping[str, Specs]
"""The states in each vector, by the vector's name."""


def _groups(algorithm: Algorithm) -> Groups:
    """The states that are at most normalised and have no layers of their own, by kind."""
    definition, groups = algorithm.actor.definition, defaultdict[str, dict[str, Spec]](dict)
    for name, spec in algorithm.interface.states.items():
        steps, layers = definition["preprocessing"].get(name), definition["network"]["branches"].get(name)
        if steps in ([], _NORMALIZED) and layers == [] and not spec.is_image and spec.choices <= _MAX_CHOICES:
            groups[f"<{spec.dtype} {spec.choices}{' normalized' * bool(steps)}>"][name] = spec
    is_worth_it = sum(map(len, groups.values())) >= MIN_ENTRIES
    return dict(groups) if is_worth_it and not algorithm.settings.code else {}


def _positions(sizes: Mapping[str, int]) -> dict[str, np.ndarray]:
    """The columns of each part, if the parts are concatenated."""
    ends = np.cumsum(list(sizes.values()))
    return {name: np.arange(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)}


class _PackedPreprocessing(Preprocessing):
    """Takes packed frames. Neighbouring states that were packed reach the network as features that are joined."""

    def __init__(self, states: Specs, definition: Mapping[str, Sequence[Any]], groups: Groups) -> None:
        packed = {name: spec for members in groups.values() for name, spec in members.items()}
        self._vectors, steps = dict[str, Spec](), dict(definition)
        for vector, members in groups.items():
            (name, spec), size = next(iter(members.items())), sum(each.size for each in members.values())
            kind: Any = "float" if spec.dtype == "float32" else spec.type
            self._vectors[vector] = Spec(kind, (size,), spec.choices if kind == "int" else None)
            steps[vector] = definition[name]
        super().__init__({name: spec for name, spec in states.items() if name not in packed} | self._vectors, steps)
        columns = _positions({n: s.size * (s.choices if s.dtype == "int64" else 1) for n, s in packed.items()})
        runs = [list(names) for is_packed, names in groupby(states, packed.__contains__) if is_packed]
        self._columns = {JOINED + names[0]: np.concatenate([columns[name] for name in names]) for names in runs}

    def apply(self, xp: Namespace, params: Arrays, frames: Arrays, record: dict | None = None) -> dict[str, Array]:
        inputs, parts = super().apply(xp, params, frames, record), []
        for vector, spec in self._vectors.items():
            x = inputs.pop(vector)
            x = xp.reshape(xp.one_hot(x, spec.choices), (*x.shape[:-1], -1)) if spec.dtype == "int64" else x
            parts.append(xp.cast(x, "float32"))
        features = xp.concat(parts, -1)
        for name, columns in self._columns.items():
            is_whole = np.array_equal(columns, np.arange(features.shape[-1]))
            inputs[name] = features if is_whole else tf.gather(features, columns, axis=-1)
        return inputs


class Packing:
    """Converts between named and packed arrays, in NumPy. With few states it has no `groups`, and does nothing."""

    def __init__(self, algorithm: Algorithm) -> None:
        named, self.groups = algorithm.actor.preprocessing, _groups(algorithm)
        self.preprocessing = named
        """What the learner applies to packed batches."""
        if self.groups:
            definition = algorithm.actor.definition["preprocessing"]
            self.preprocessing = _PackedPreprocessing(algorithm.interface.states, definition, self.groups)
            elements = _positions({name: spec.size for name, spec in named.stored.items()})
            packed = self.pack({name: x.reshape(named.stored[name].shape) for name, x in elements.items()})
            self._order = np.concatenate([packed[name].ravel() for name in self.preprocessing.stored])

    def pack(self, arrays: Arrays, key: str = "{}") -> dict[str, Array]:
        """`key` says what a state is called in `arrays`."""
        packed = dict(arrays)
        for vector, members in self.groups.items():
            if key.format(next(iter(members))) in packed:
                parts = [(np.asarray(packed.pop(key.format(name))), spec) for name, spec in members.items()]
                rows = [x.reshape(*x.shape[: x.ndim - len(spec.shape)], spec.size) for x, spec in parts]
                packed[key.format(vector)] = np.concatenate(rows, -1)
        return packed

    def unpack(self, arrays: Arrays, key: str = "{}") -> dict[str, Array]:
        """The inverse of `pack`. The named arrays are views."""
        named = dict(arrays)
        for vector, members in self.groups.items():
            if key.format(vector) in named:
                packed, start = np.asarray(named.pop(key.format(vector))), 0
                for name, spec in members.items():
                    part, start = packed[..., start : start + spec.size], start + spec.size
                    named[key.format(name)] = part.reshape((*part.shape[:-1], *spec.shape))
        return named

    def pack_batch(self, batch: Batch) -> Batch:
        if not self.groups:
            return batch
        return batch._replace(states=self.pack(batch.states), next_states=self.pack(batch.next_states))

    def pack_state(self, state: State) -> State:
        if not self.groups:
            return state
        state = self.pack(self.pack(state, _MEAN), _VARIANCE)
        for vector, members in self.groups.items():  # All normalisers have seen the same steps.
            if counts := [state.pop(key) for name in members if (key := _COUNT.format(name)) in state]:
                state[_COUNT.format(vector)] = counts[0]
        return state | {name: np.asarray(state[name])[self._order] for name in BY_ELEMENT if name in state}

    def unpack_state(self, state: State) -> State:
        if not self.groups:
            return state
        state = self.unpack(self.unpack(state, _MEAN), _VARIANCE)
        for vector, members in self.groups.items():
            if _COUNT.format(vector) in state:
                state |= dict.fromkeys(map(_COUNT.format, members), np.asarray(state.pop(_COUNT.format(vector))))
        return state | {name: np.asarray(state[name])[self._order.argsort()] for name in BY_ELEMENT if name in state}
