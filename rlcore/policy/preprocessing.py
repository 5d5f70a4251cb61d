"""Preprocessing of states before the network. It is part of the saved policy.

It has two stages. Any leading `resize` and `grayscale` steps run once on each observation, and give the *frame* that
rollouts and replay memories store. The remaining steps are a pure function of that frame and of the episode's past
frames, which are named `past/1/<state>`, `past/2/<state>` and so on. At the start of an episode, the past frames are
copies of the first.
"""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from .arrays import Array, Arrays, Namespace
from .errors import InputError
from .modules import ForwardPass
from .specs import Spec, Specs
from .steps import STEPS, Step

STARTED = "past/started"
"""The entry of a policy's internals that is 0 before an episode's first step, and 1 afterwards."""


def past_name(state: str, back: int) -> str:
    return f"past/{back}/{state}" if back else state


def _build(name: str, spec: Spec, definitions: Sequence[Mapping[str, Any]]) -> dict[str, Step]:
    steps = {}
    for index, definition in enumerate(definitions):
        options, path = dict(definition), f"normalizer/states/{name}/{index}"
        try:
            steps[path] = STEPS[options.pop("type")](path, spec, **options)
        except InputError as error:
            raise InputError(f"The preprocessing {definition['type']} cannot take state {name!r}: {error}.") from None
        spec = steps[path].spec
    return steps


class Preprocessing:
    """The preprocessing of all states. `definition` has a list of `{"type": name, **options}` by state name."""

    def __init__(self, states: Specs, definition: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
        self._shrinking: dict[str, list[Step]] = {}
        self._steps: dict[str, dict[str, Step]] = {}
        self.stored: dict[str, Spec] = {}
        """The spec of each state's frame."""
        self.outputs: dict[str, Spec] = {}
        for name, spec in states.items():
            definitions = definition.get(name, ())
            steps = list(_build(name, spec, definitions).items())
            cut = len(list(takewhile(lambda step: step["type"] in ("resize", "grayscale"), definitions)))
            self._shrinking[name], self._steps[name] = [step for _, step in steps[:cut]], dict(steps[cut:])
            specs = [spec, *(step.spec for _, step in steps)]
            self.stored[name], self.outputs[name] = specs[cut], specs[-1]
        self.frames = {name: sum(step.past for step in steps.values()) for name, steps in self._steps.items()}
        """How many past frames each state needs."""
        self._past = {past_name(n, back): (n, back) for n, count in self.frames.items() for back in range(1, count + 1)}
        self.past = {key: self.stored[name] for key, (name, _) in self._past.items()}
        """The specs of the past frames."""
        self.weights = {k: w for steps in self._steps.values() for s in steps.values() for k, w in s.weights.items()}
        self.decays = {path: step.decay for steps in self._steps.values() for path, step in steps.items()}
        self.shrinks = any(self._shrinking.values())
        self.passes_through = not self.past and not self.shrinks
        """Whether the frames are the observations themselves, so that `next_frames` can be skipped."""

    def next_frames(self, xp: Namespace, before: Arrays | None, states: Arrays) -> dict[str, Array]:
        """The current and past frames after observing `states`. `before` is None at the start of an episode."""
        frames = dict(states)
        for name, steps in self._shrinking.items():
            for step in steps:
                frames[name] = step.apply(xp, {}, [frames[name]])
        for key, (name, back) in self._past.items():
            frames[key] = frames[name] if before is None else before[past_name(name, back - 1)]
        return frames

    def frames_from_internals(self, fwd: ForwardPass, states: Arrays) -> dict[str, Array]:
        """Like `next_frames`, but reads the past frames from `fwd.internals`, and updates them there."""
        frames = self.next_frames(fwd.xp, None, states)
        for key, spec in self.past.items():
            started = fwd.xp.reshape(fwd.internals[STARTED] > 0, (-1, *[1] * len(spec.shape)))
            frames[key] = fwd.xp.where(started, fwd.xp.cast(fwd.internals[key], spec.dtype), frames[key])
        for key, (name, back) in self._past.items():
            fwd.internals[key] = fwd.xp.cast(frames[past_name(name, back - 1)], "float32")
        if self.past:
            fwd.internals[STARTED] = fwd.xp.zeros_like(fwd.internals[STARTED]) + 1
        return frames

    def inputs(self, fwd: ForwardPass, states: Arrays) -> dict[str, Array]:
        """The network's inputs, for a policy that keeps its past frames in `fwd.internals`."""
        return self.apply(fwd.xp, fwd.params, self.frames_from_internals(fwd, states))

    def apply(self, xp: Namespace, params: Arrays, frames: Arrays, record: dict | None = None) -> dict[str, Array]:
        """The network's inputs. `record` receives the input of each step that keeps statistics, by the step's path."""
        inputs = {}
        for name, steps in self._steps.items():
            window = [frames[past_name(name, back)] for back in range(self.frames[name], -1, -1)]
            for path, step in steps.items():
                if record is not None and step.weights:
                    record[path] = xp.cast(window[-1], "float32")
                ends = range(step.past + 1, len(window) + 1)
                window = [step.apply(xp, params, window[end - step.past - 1 : end]) for end in ends]
            inputs[name] = window[0]
        return inputs
