"""Converts Tensorforce's parameters to rlcore's numbers and schedules."""

from collections.abc import Mapping
from typing import Any

from rlcore.errors import InputError
from rlcore.tensorforce.keys import Keys

_EPSILON = 1e-6
"""Tensorforce's `inverse` is 1 / (value + this)."""


def schedule(parent: Keys, name: str, given: Any, offset: float = 0) -> Any:
    """Convert `given`, the value of `name`, to a number or a schedule, and add `offset` to it."""
    if not isinstance(given, Mapping):
        return Keys({parent.dotted(name): given}, "", parent.report).number(parent.dotted(name)) + offset
    keys = parent.nested(name, given)
    kind = keys.take("type", default="constant")
    keys.take("dtype", "name")
    if kind == "constant":
        return keys.number("value") + offset
    unit = keys.take("unit", default="timesteps")
    if kind == "piecewise_constant":
        values = [schedule(keys, "values", value, offset) for value in keys.require("values")]
        return {"type": "piecewise", "unit": unit, "boundaries": list(keys.require("boundaries")), "values": values}
    if kind in ("random", "ornstein_uhlenbeck"):
        return _mean_of_noise(keys, kind) + offset
    ramp = _ramp(keys, keys.require("decay") if kind == "decaying" else kind) | {"unit": unit}
    ramp["duration"] = keys.number("decay_steps") if "decay_steps" in keys.unread else keys.number("num_steps") + 1
    increasing, inverse, scale = keys.take("increasing"), keys.take("inverse"), keys.number("scale", default=1)
    for end in ("initial", "final"):
        value = 1 - ramp[end] if increasing else ramp[end]
        ramp[end] = scale * (1 / (value + _EPSILON) if inverse else value) + offset
    return ramp | ({"reciprocal": True} if inverse else {})


def _ramp(keys: Keys, decay: Any) -> dict[str, Any]:
    initial = keys.number("initial_value")
    if decay in ("linear", "polynomial"):
        ends = {"initial": initial, "final": keys.number("final_value")}
        power, cycle = keys.number("power", default=1), bool(keys.take("cycle"))
        plain = power == 1 and not cycle
        return {"type": "linear", **ends} if plain else {"type": "polynomial", **ends, "power": power, "cycle": cycle}
    if decay in ("exponential", "inverse_time"):
        rate, staircase = keys.number("decay_rate"), bool(keys.take("staircase"))
        return {"type": decay, "initial": initial, "final": 0, "rate": rate, "staircase": staircase}
    ends = {"initial": initial, "final": initial * keys.number("alpha", default=0)}
    if decay == "cosine_restarts":
        factors = {"length_factor": keys.number("t_mul", default=2), "height_factor": keys.number("m_mul", default=1)}
        return {"type": decay, **ends, **factors}
    if decay in ("linear_cosine", "linear_cosine_noisy"):
        keys.note("", f"{decay} becomes a plain cosine")
        keys.ignore_rest("has no equivalent in a plain cosine")
    elif decay != "cosine":
        raise InputError(f"{keys.path}: {decay!r:.80} is no kind of schedule.")
    return {"type": "cosine", **ends}


def _mean_of_noise(keys: Keys, kind: str) -> float:
    keys.note("", f"a {kind} parameter becomes a constant. For correlated action noise, see agent.noise_process")
    if kind == "ornstein_uhlenbeck":
        value = keys.number("sigma", default=0.3)
    elif keys.take("distribution") == "uniform":
        value = (keys.number("minval", default=0) + keys.number("maxval", default=1)) / 2
    else:
        value = keys.number("mean", default=0)
    keys.ignore_rest("has no equivalent in a constant")
    return float(value)


def value_range(value: Any) -> tuple[float, float]:
    """The minimum and the maximum of a result of `schedule`."""
    ends = value.get("values") or (value["initial"], value["final"]) if isinstance(value, dict) else (value,)
    return min(ends), max(ends)


def fixed(parent: Keys, name: str, given: Any) -> Any:
    """Convert a parameter that cannot be scheduled in rlcore, such as a size. A schedule keeps its first value."""
    value = schedule(parent, name, given)
    if not isinstance(value, dict):
        return value
    first = value["values"][0] if "values" in value else value["initial"]
    parent.note(name, f"cannot follow a schedule, and stays at {first:g}")
    return first
