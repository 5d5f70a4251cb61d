"""Converts Tensorforce's preprocessing layers to rlcore's preprocessing steps."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlcore.tensorforce.keys import Keys, is_json_path, read_json

NORMALIZING = "exponential_normalization", "batch_normalization", "instance_normalization"


def layers_in(parent: Keys, name: str, given: Any) -> list[Keys]:
    """The keys of each layer in `given`, which is a layer's name, a layer, a list of them, or a JSON file."""
    given = read_json(given) if is_json_path(given) else given
    if not isinstance(given, list | tuple):
        return [] if given is None else [parent.nested(name, given)]
    return [Keys(layer, f"{parent.dotted(name)}[{i}]", parent.report) for i, layer in enumerate(given)]


def state_steps(parent: Keys, name: str, given: Any) -> dict[str, Any]:
    """The `agent.preprocessing` section. Layers that are not listed under a state's name or type apply to floats."""
    if not isinstance(given, Mapping) or "type" in given:
        return {"float": steps} if (steps := _steps(layers_in(parent, name, given))) else {}
    keys = parent.nested(name, given)
    return {state: _steps(layers_in(keys, state, keys.take(state))) for state in given}


def _steps(layers: list[Keys]) -> list[dict[str, Any]]:
    return [step for keys in layers for step in _step(keys, keys.require("type"))]


def _step(keys: Keys, kind: str) -> list[dict[str, Any]]:
    keys.take("name")
    if kind == "linear_normalization":
        low, high = keys.take("min_value"), keys.take("max_value")
        bounds = {} if low is None or high is None else {"bounds": [np.ravel(low).tolist(), np.ravel(high).tolist()]}
        if (low is None) != (high is None):
            keys.note("", "needs both min_value and max_value, and uses the declared bounds")
        return [{"type": kind, "low": -2, "high": 2, **bounds}]
    if kind == "sequence":
        options = {"axis": keys.take("axis", default=-1), "concatenate": keys.take("concatenate", default=True)}
        return [{"type": kind, "length": keys.require("length"), **options}]
    if kind == "deltafier":
        axis = keys.take("concatenate", default=False)
        return [{"type": "delta"} | ({} if axis is False else {"concatenate": True, "axis": int(axis)})]
    if kind == "clipping":
        return [{"type": "clip", "low": keys.take("lower"), "high": keys.take("upper")}]
    if kind == "exponential_normalization":
        keys.note("", "its statistics move at updates and not at each step, and its variance is over time")
        return [{"type": kind, "decay": keys.take("decay", default=0.999), "only_mean": bool(keys.take("only_mean"))}]
    if kind in NORMALIZING:
        keys.note("", f"{kind} becomes running_normalization, over all states so far")
        keys.ignore_rest("has no equivalent in running_normalization")
        return [{"type": "running_normalization"}]
    if kind == "image":
        grey, height, width = keys.take("grayscale"), keys.take("height"), keys.take("width")
        if (height is None) != (width is None):
            keys.note("", "needs both sides to resize, and makes the image square")
        sides = {"type": "resize", "height": height or width, "width": width or height}
        return [*([sides] if height or width else []), *([{"type": "grayscale"}] if grey else [])]
    keys.note("", f"{kind} has no equivalent in preprocessing, and is left out")
    keys.unread.clear()
    return []


def reward_settings(parent: Keys, name: str, given: Any) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for keys in layers_in(parent, name, given):
        if (kind := keys.require("type")) == "clipping":
            low, high = keys.number("lower", default=0), keys.number("upper", default=0)
            settings["reward_clip"] = max(abs(low), abs(high))
            if low != -high:
                keys.note("", f"rewards are clipped to plus and minus {settings['reward_clip']:g}")
        elif kind in NORMALIZING:
            settings["normalize_rewards"] = True
            keys.note("", "rewards are divided by the running deviation of the return, and not centred")
        else:
            keys.note("", f"{kind} has no equivalent for rewards, and is left out")
        keys.ignore_rest("has no equivalent for rewards")
    return settings
