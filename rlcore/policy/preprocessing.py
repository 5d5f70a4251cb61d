"""What happens to states before a network sees them. It travels with the policy.

A state's steps fall into two parts. The leading `resize` and `grayscale` *shrink* each observation once, to the
frame that memories store. The rest is a pure function of that frame and of the episode's earlier ones, which go
by the names `past/1/<state>`, `past/2/<state>` and so on. Before an episode's start they repeat its first frame.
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
"""Among a policy's internals, 0 until it has seen an episode's first frame."""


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
    """Built from a list of `{"type": name, **options}` for each state that has any."""

    def __init__(self, states: Specs, definition: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
        self._shrinking: dict[str, list[Step]] = {}
        self._steps: dict[str, dict[str, Step]] = {}
        self.stored: dict[str, Spec] = {}
        """The specs of frames."""
        self.outputs: dict[str, Spec] = {}
        for name, spec in states.items():
            definitions = definition.get(name, ())
            steps = list(_build(name, spec, definitions).items())
            cut = len(list(takewhile(lambda step: step["type"] in ("resize", "grayscale"), definitions)))
            self._shrinking[name], self._steps[name] = [step for _, step in steps[:cut]], dict(steps[cut:])
            specs = [spec, *(step.spec for _, step in steps)]
            self.stored[name], self.outputs[name] = specs[cut], specs[-1]
        self.frames = {name: sum(step.past for step in steps.values()) for name, steps in self._steps.items()}
        """How many earlier frames each state needs."""
        self._past = {past_name(n, back): (n, back) for n, count in self.frames.items() for back in range(1, count + 1)}
        self.past = {key: self.stored[name] for key, (name, _) in self._past.items()}
        """The specs of the earlier frames."""
        self.weights = {k: w for steps in self._steps.values() for s in steps.values() for k, w in s.weights.items()}
        self.decays = {path: step.decay for steps in self._steps.values() for path, step in steps.items()}
        self.shrinks = any(self._shrinking.values())
        self.passes_through = not self.past and not self.shrinks
        """Whether the frames are just the observations."""

    def frames_after(self, xp: Namespace, before: Arrays | None, states: Arrays) -> dict[str, Array]:
        """The frames once `states` are observed. `before` are the last ones, or None at an episode's start."""
        frames = dict(states)
        for name, steps in self._shrinking.items():
            for step in steps:
                frames[name] = step.apply(xp, {}, [frames[name]])
        for key, (name, back) in self._past.items():
            frames[key] = frames[name] if before is None else before[past_name(name, back - 1)]
        return frames

    def recall(self, p: ForwardPass, states: Arrays) -> dict[str, Array]:
        """The frames, for a policy that keeps the earlier ones among its internals."""
        frames = self.frames_after(p.xp, None, states)
        for key, spec in self.past.items():
            started = p.xp.reshape(p.internals[STARTED] > 0, (-1, *[1] * len(spec.shape)))
            frames[key] = p.xp.where(started, p.xp.cast(p.internals[key], spec.dtype), frames[key])
        for key, (name, back) in self._past.items():
            p.internals[key] = p.xp.cast(frames[past_name(name, back - 1)], "float32")
        if self.past:
            p.internals[STARTED] = p.xp.zeros_like(p.internals[STARTED]) + 1
        return frames

    def apply(self, xp: Namespace, params: Arrays, frames: Arrays, seen: dict | None = None) -> dict[str, Array]:
        """The network's inputs. `seen` receives what each running normalisation was given, by its path."""
        inputs = {}
        for name, steps in self._steps.items():
            window = [frames[past_name(name, back)] for back in range(self.frames[name], -1, -1)]
            for path, step in steps.items():
                if seen is not None and step.weights:
                    seen[path] = xp.cast(window[-1], "float32")
                ends = range(step.past + 1, len(window) + 1)
                window = [step.apply(xp, params, window[end - step.past - 1 : end]) for end in ends]
            inputs[name] = window[0]
        return inputs
