"""Gathers everything that rlcore needs to know about an environment before it trains or evaluates on it."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial

import gymnasium as gym
import numpy as np

from rlcore.config.run import EnvironmentSettings, Split
from rlcore.envs.behavior import Behavior
from rlcore.envs.compilable import TENSOR_VERSIONS, Compilable, compilable
from rlcore.envs.file_access import recording_files
from rlcore.envs.fingerprint import Fingerprint, code_of, fingerprint
from rlcore.envs.importing import forget_edited_modules
from rlcore.envs.loading import EnvFactory, Source, factory_for
from rlcore.envs.probe import ProbeResult, probe
from rlcore.envs.sandboxed import SandboxedEnv
from rlcore.envs.workers import run_in_worker
from rlcore.envs.wrappers import refuse_running_statistics
from rlcore.errors import TrainingError
from rlcore.policy.interface import Interface, Units
from rlcore.policy.specs import elementwise, spread

_TINY_SPAN = 1e-3
"""If an observation varies by less than this, the epsilon of a running normalisation distorts it."""
_FAR_OFFSET = 1e3
"""If an observation's offset is this many times its variation, only four of float32's seven digits are useful."""
_ROUNDING_ERROR = 1e-14
"""Variation below this is ignored as rounding error, provided that other elements vary by an ordinary amount."""
_LARGE_CONSTANT = 1e6
"""An element that never varies is shifted only if it is larger than this."""


@dataclass(frozen=True)
class Inspection:
    factory: EnvFactory
    """Its `behavior` is the one that the probe found."""
    interface: Interface
    compilable: Compilable | None
    """What the compiled driver would run, or None if the host driver should be used."""
    fingerprint: Fingerprint
    units: Units
    """An offset and a scale for each state that varies too little, or lies too far from 0, to learn from in float32."""
    normalizers: dict[str, str]
    """The names of the normalising wrappers that are removed, under the keys `observations` and `rewards`."""
    can_render: bool
    """Whether the environment claims that it can render `rgb_array` frames."""
    action_space: gym.Space
    split: Split = "train"

    @property
    def behavior(self) -> Behavior:
        return self.factory.behavior

    @property
    def notes(self) -> list[str]:
        """A message to the user for each way in which rlcore adapts to this environment."""
        notes = [] if self.factory.is_instance else [*self.behavior.notes, *_slow_note(self.factory)]
        if self.normalizers:
            notes.append(
                f"{' and '.join(self.normalizers.values())} would keep statistics outside the policy, so the "
                "agent's own normalisers take over. Scores are in the environment's own rewards, and the policy takes "
                "raw observations."
            )
        return notes


def _slow_note(factory: EnvFactory) -> list[str]:
    """Where slow copies run, unless the user has decided that or there is no choice."""
    found, settings = factory.behavior, factory.settings
    if not found.step_time.is_slow or settings.workers is not None or found.copies != "independent":
        return []
    takes = f"A step of this environment takes about {1000 * found.step_time.seconds:,.0f} ms"
    if found.worker_bytes:
        return [
            f"{takes}, so its copies run in worker processes, as far as the cores and the memory allow. "
            "environment.workers: 0 keeps them in this process."
        ]
    if settings.count == 1 or found.episodes == "by step":
        return []
    cause = "workers might change its results" if found.is_reproducible else "its seed does not reproduce its episodes"
    return [
        f"{takes}, but its copies take turns in this process, because {cause}. If they can safely run in separate "
        "processes at the same time, set environment.workers to the number of copies."
    ]


def inspect(factory: EnvFactory, driver: str = "host", may_block: bool = False, probes: bool = True) -> Inspection:
    """Build one copy to read the interface and the code, and then run the probe.

    Set `may_block` if the user has asked for a single copy, since building a second one might then hang. Without
    `probes`, no step is taken, and the behaviour stays unknown.
    """
    forget_edited_modules()
    factory = replace(factory, drops_normalizers=True)
    built = SandboxedEnv(factory)
    try:
        with recording_files() as opened_in_reset:
            interface, compiled = built.interface(), compilable(built.env, factory, driver)
            code, env_class = code_of(built), type(built.env.unwrapped)
            is_tensor_env = "tensor_env" in vars(built.env.unwrapped)
            if not factory.is_instance:
                built.call(refuse_running_statistics, built.env)
            can_render, action_space = built.can_render, built.env.action_space
    finally:
        with recording_files(built.build_files):
            built.close()

    # Without any code of the user's, classic control needs no probe, and Gymnasium's and Atari's need no rescaling.
    is_classic_control = env_class in TENSOR_VERSIONS and not code.sources
    is_benchmark = env_class.__module__.startswith(("gymnasium.", "ale_py.")) and not code.sources
    found = ProbeResult()
    run_probe = partial(probe, factory, interface, may_block, is_tensor_env)
    if not probes:
        if built.build_files.written:  # A second copy shows which of those files are caches that later copies read.
            with closing(SandboxedEnv(factory)) as second:
                found.while_building.add(second.build_files)
    elif factory.settings.workers and not (factory.is_instance or is_tensor_env or is_classic_control):
        with suppress(TrainingError):  # The environment hung or crashed. The run's own workers will report where.
            found = run_in_worker(factory, run_probe)
    elif not is_classic_control:
        found = run_probe()
    # A cache that the first copy wrote and later copies read counts as data, so the next run has the same fingerprint.
    built.build_files.written -= found.while_building.read
    found.while_building.add(built.build_files)
    found.while_playing.add(opened_in_reset)
    return Inspection(
        factory.with_behavior(replace(found.behavior, copies="only one") if factory.is_instance else found.behavior),
        interface,
        compiled,
        fingerprint(code, found.while_building, found.while_playing, factory.folders[0]),
        {} if is_benchmark else units_for(found.states),
        built.normalizers,
        can_render,
        action_space,
    )


def inspect_environment(environment: Source | EnvironmentSettings | EnvFactory) -> Interface:
    """Build one copy of an environment, and return its states, actions and masks. It takes no step."""
    forget_edited_modules()
    with closing(SandboxedEnv(factory_for(environment))) as built:
        return built.interface()


def units_of(factory: EnvFactory | None, interface: Interface) -> Units:
    """`Inspection.units` for the user's own loop, from a few steps of a new copy or else from the declared bounds."""
    if factory and not factory.is_instance:
        return units_for(probe(factory, interface, states_only=True).states)
    numbers = {name: spec for name, spec in interface.states.items() if spec.dtype == "float32" and spec.is_bounded}
    bounds = {name: [spread(x, spec.shape, "float64") for x in (spec.low, spec.high)] for name, spec in numbers.items()}
    return units_for({name: [np.broadcast_to(x, numbers[name].shape) for x in pair] for name, pair in bounds.items()})


def units_for(samples: Mapping[str, Sequence[np.ndarray]]) -> Units:
    """An offset and a scale for each state whose samples need them. Its well-scaled elements get 0 and 1."""
    units = {}
    for name, rows in samples.items():
        if not (finite := [row for row in rows if np.isfinite(row).all()]):
            continue
        low, high = np.min(finite, 0), np.max(finite, 0)
        centre, span = low / 2 + high / 2, high / 2 - low / 2
        varies = span > (_ROUNDING_ERROR if span.max() >= _TINY_SPAN else 0)
        is_far = np.abs(centre) > np.where(varies, _FAR_OFFSET * span, _LARGE_CONSTANT)
        is_far &= np.abs(centre) < 1e30
        is_tiny = varies & (span < _TINY_SPAN)
        if (needs := is_far | is_tiny).any():
            units[name] = elementwise(np.where(needs, centre, 0)), elementwise(np.where(needs & varies, span, 1))
    return units
