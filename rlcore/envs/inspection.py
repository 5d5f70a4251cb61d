"""All that rlcore finds out about an environment before it trains on it or scores a policy."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rlcore.envs.behavior import Behavior
from rlcore.envs.copies import Copy
from rlcore.envs.file_access import noting_files
from rlcore.envs.fingerprint import Fingerprint, code_of, fingerprint
from rlcore.envs.importing import forget_edited_modules
from rlcore.envs.loading import EnvFactory
from rlcore.envs.matching import TWINS, Compilable, compilable
from rlcore.envs.normalizing import refuse_running_statistics
from rlcore.envs.probe import Findings, probe
from rlcore.envs.units import units_for
from rlcore.envs.workers import run_in_worker
from rlcore.errors import TrainingError
from rlcore.policy.interface import Interface, Units
from rlcore.policy.specs import spread


@dataclass(frozen=True)
class Inspection:
    factory: EnvFactory
    """With the behaviour that was found."""
    interface: Interface
    compilable: Compilable | None
    """What the compiled driver would run, or None where the host driver is to run."""
    fingerprint: Fingerprint
    units: Units
    """For the states that are too small, or too far from 0, to be learned from as they are."""
    normalizers: dict[str, str]
    """The wrappers that are left out, for `observations` and for `rewards`."""
    render_modes: tuple[str, ...]
    render_mode: str | None

    @property
    def behavior(self) -> Behavior:
        return self.factory.behavior

    @property
    def notes(self) -> list[str]:
        """A line for each thing that is done about the environment's habits."""
        notes = [] if self.factory.is_instance else self.behavior.notes
        if self.normalizers:
            notes.append(
                f"{' and '.join(self.normalizers.values())} would keep statistics outside the policy, so the "
                "agent's own normalisers take over. Scores are in the environment's own rewards, and the policy takes "
                "raw observations."
            )
        return notes


def inspect(factory: EnvFactory, driver: str = "host", may_block: bool = False) -> Inspection:
    """Build a copy to read its interface, and probe how copies behave.

    `may_block` is for a user who has asked for one copy only: building a second might wait for ever.
    """
    forget_edited_modules()
    factory = replace(factory, drops_normalizers=True)
    copy = Copy(factory)
    try:
        with noting_files() as first_reset:
            interface, source = _interface_and_source(copy, driver)
            code, kind = code_of(copy), type(copy.env.unwrapped)
            is_tensor_code = "tensor_env" in vars(copy.env.unwrapped)
            is_known = kind in TWINS and not code.sources
            is_benchmark = kind.__module__.startswith(("gymnasium.", "ale_py.")) and not code.sources
            if not factory.is_instance:
                copy.call(refuse_running_statistics, copy.env)
            rendering = tuple(copy.env.metadata.get("render_modes") or ()), copy.env.render_mode
    finally:
        with noting_files(copy.files):
            copy.close(quietly=True)

    findings = Findings(Behavior(copies="only one" if factory.is_instance else "independent"))
    run = partial(probe, factory, interface, may_block, is_tensor_code)
    if factory.settings.workers and not (factory.is_instance or is_tensor_code or is_known):
        with suppress(TrainingError):  # It has hung or died. The run's own workers will say where.
            findings = run_in_worker(factory, run)
    elif not is_known:
        findings = run()
    copy.files.written -= findings.building.read  # A cache is data from its first use on, not only from its second.
    findings.building.add(copy.files)
    findings.playing.add(first_reset)
    return Inspection(
        factory.with_behavior(findings.behavior),
        interface,
        source,
        fingerprint(code, findings.building, findings.playing, factory.folders[0]),
        {} if is_benchmark else units_for(findings.states),
        copy.normalizers,
        *rendering,
    )


def units_of(factory: EnvFactory | None, interface: Interface) -> Units:
    """For the user's own loop: from a few steps of a new copy, or else from the declared bounds."""
    if factory and not factory.is_instance:
        return units_for(probe(factory, interface, states_only=True).states)
    numbers = {name: spec for name, spec in interface.states.items() if spec.dtype == "float32" and spec.is_bounded}
    bounds = {name: [spread(x, spec.shape, "float64") for x in (spec.low, spec.high)] for name, spec in numbers.items()}
    return units_for({name: [np.broadcast_to(x, numbers[name].shape) for x in pair] for name, pair in bounds.items()})


def inspect_with_driver(factory: EnvFactory, driver: str) -> tuple[Interface, Compilable | None]:
    """The interface, and what the compiled driver would run, from one copy that takes no step."""
    forget_edited_modules()
    copy = Copy(factory)
    try:
        return _interface_and_source(copy, driver)
    finally:
        copy.close(quietly=True)


def _interface_and_source(copy: Copy, driver: str) -> tuple[Interface, Compilable | None]:
    if (tensor_env := vars(copy.env.unwrapped).get("tensor_env")) is not None:
        from rlcore.envs.tensor_check import check_tensor_env

        copy.call(check_tensor_env, tensor_env, copy.factory.settings.id)
    return copy.interface(), compilable(copy.env, copy.factory, driver)
