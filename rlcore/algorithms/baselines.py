"""Agents that learn nothing, as baselines for those that do."""

from typing import Any

import numpy as np

from rlcore.algorithms.base import Algorithm
from rlcore.config.agents import AgentSettings, ConstantSettings
from rlcore.errors import InputError
from rlcore.policy import Interface
from rlcore.policy.actor import Actor
from rlcore.policy.specs import Spec, spread


def _actor(interface: Interface, heads: dict[str, Any], samples: bool) -> Actor:
    definition = {"preprocessing": {}, "network": {"branches": {}, "layers": []}, "heads": heads, "samples": samples}
    return Actor(interface.states, interface.actions, definition)


class Random(Algorithm):
    """Every allowed value is equally likely, in evaluation too."""

    def __init__(self, settings: AgentSettings, interface: Interface) -> None:
        super().__init__(settings, interface)
        self.actor = _actor(interface, {name: {"type": "uniform"} for name in interface.actions}, samples=True)


class Constant(Algorithm):
    """Always the same action. Where a mask forbids it, the lowest allowed value is taken."""

    def __init__(self, settings: ConstantSettings, interface: Interface) -> None:
        super().__init__(settings, interface)
        given = settings.action_values
        values = given if isinstance(given, dict) else dict.fromkeys(interface.actions, given)
        if unknown := values.keys() - interface.actions.keys():
            raise InputError(
                f"agent.action_values names {sorted(unknown)}, but the actions are {list(interface.actions)}."
            )
        heads = {
            name: {"type": "constant", "value": _in_agent_units(name, spec, interface, values.get(name)).tolist()}
            for name, spec in interface.actions.items()
        }
        self.actor = _actor(interface, heads, samples=False)


def _in_agent_units(name: str, spec: Spec, interface: Interface, value: Any) -> np.ndarray:
    if value is None:
        return np.zeros(spec.shape)
    start = spread(interface.action_leaves[name].start, spec.shape, "int64")
    low, high = (0, 1) if spec.type == "bool" else spec.bounds
    try:
        array = np.broadcast_to(np.asarray(value, np.float32), spec.shape) - start
        if not ((low <= array) & (array <= high)).all() or (spec.choices and (array % 1).any()):
            raise ValueError
    except (TypeError, ValueError):
        counted = f", counted from {start}" if start.any() else ""
        raise InputError(f"agent.action_values: {value} is no value of {name!r}, {spec.describe()}{counted}.") from None
    return array if spec.choices else spec.to_unit(array)
