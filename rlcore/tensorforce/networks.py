"""Converts Tensorforce's networks. Only branches that join into one trunk convert exactly."""

from collections.abc import Mapping
from typing import Any

from rlcore.config.base import lower
from rlcore.policy.layers import ACTIVATIONS
from rlcore.tensorforce.keys import Keys, is_json_path, read_json
from rlcore.tensorforce.preprocessing import layers_in
from rlcore.tensorforce.schedules import fixed

Layers = list[dict[str, Any]]
_NEAREST = {"none": "linear", "swish": "silu", "leaky-relu": "relu", "crelu": "relu", "selu": "elu", "softsign": "tanh"}
"""The closest substitute for each activation that rlcore lacks, or calls otherwise."""
_RECURRENT = "lstm", "gru", "rnn", "internal_lstm", "internal_gru", "internal_rnn"
_RENAMED = {"batch_normalization": "layer_norm", "instance_normalization": "layer_norm"}


def network(parent: Keys, name: str, given: Any) -> dict[str, Any]:
    """The `agent.network` section."""
    given = read_json(given) if is_json_path(given) else given
    if isinstance(given, list | tuple):
        return _listed(parent, name, given)
    keys = parent.nested(name, given)
    kind = keys.take("type", default="layered" if "layers" in keys.unread else "auto")
    if kind == "auto":
        return _auto(keys)
    if kind in ("layered", "custom", "default"):
        return _listed(keys, "layers", keys.require("layers"))
    keys.note("", "a Keras model or a class of your own becomes the auto network. See agent.network.keras")
    keys.unread.clear()
    return {"auto": {}}


def _auto(keys: Keys) -> dict[str, Any]:
    sizes = {key: x for key in ("size", "depth", "final_size", "final_depth") if (x := keys.take(key)) is not None}
    rnn = keys.take("rnn", "internal_rnn", default=False)
    if rnn is False:
        return {"auto": sizes}
    keys.note("rnn", "the LSTM remembers the whole episode, and only its gradient stops at the horizon")
    size = sizes.get("final_size", sizes.get("size", 64))
    length = int(fixed(keys, "rnn", rnn)) + 1
    return {"auto": sizes, "layers": [{"type": "lstm", "size": size}], "sequence_length": length}


def _flat(given: Any) -> list[Any]:
    return [x for part in given for x in _flat(part)] if isinstance(given, list | tuple) else [given]


def _listed(parent: Keys, name: str, given: Any) -> dict[str, Any]:
    """Convert a list of layers, in which `retrieve` starts a new stack and `register` names a stack's output.

    If each stack but the last retrieves one state, and the last concatenates their outputs, they become `branches`.
    """
    section: dict[str, Any] = {}
    stacks: list[tuple[list[str], Layers, list[str]]] = [([], [], [])]  # (retrieved, layers, registered)
    concatenates = True
    for keys in layers_in(parent, name, _flat(given)):
        kind = keys.take("type", default="dense")
        keys.take("name")
        if kind == "retrieve":
            stacks.append((_flat(keys.require("tensors")), [], []))
            keys.take("axis")
            concatenates &= keys.take("aggregation", default="concat") == "concat"
        elif kind == "register":
            stacks[-1][2].append(keys.require("tensor"))
        else:
            _add_layer(keys, kind, stacks[-1][1], section)
    *branches, (joined, trunk, _) = [stack for stack in stacks if any(stack)] or stacks
    registered = [tensor for _, _, outputs in branches for tensor in outputs]
    read = [tensor for inputs, _, _ in branches for tensor in inputs]
    simple = all(len(inputs) == len(outputs) == 1 for inputs, _, outputs in branches) and len(set(read)) == len(read)
    start_at_states = not {*registered, "states", "actions"} & set(read)
    if concatenates and simple and start_at_states and set(registered) <= set(joined):
        if joined:
            parent.note(name, "the last stack gets every state, whether it retrieves it or not")
        return section | {"branches": {inputs[0]: layers for inputs, layers, _ in branches}, "layers": trunk}
    parent.note(name, "this retrieve and register graph has no equivalent, so only its first and last stack are used")
    return section | {"layers": [*(branches[0][1] if branches else ()), *trunk]}


def _activation(keys: Keys, given: Any) -> str:
    if given in ACTIVATIONS:
        return str(given)
    if given not in ("none", "swish"):
        keys.note("", f"the activation {given} becomes {_NEAREST.get(given, 'relu')}")
    return _NEAREST.get(given, "relu")


def _side(keys: Keys, name: str, default: int) -> int:
    sides = _flat(keys.take(name, default=default))
    if len(set(sides)) > 1:
        keys.note(name, f"is {sides[0]} along both axes")
    return int(sides[0])


def _add_layer(keys: Keys, kind: str, layers: Layers, section: dict[str, Any]) -> None:
    is_off = "activation" in keys.unread and keys.unread["activation"] is None
    if kind in ("dense", "linear", "conv1d", "conv2d"):
        default = "none" if is_off or kind == "linear" else "tanh" if kind == "dense" else "relu"
        layer = {"type": "dense", "size": keys.require("size")}
        layer["activation"] = _activation(keys, keys.take("activation", default=default))
        if kind.startswith("conv"):
            layer |= {"type": kind, "window": _side(keys, "window", 3), "stride": _side(keys, "stride", 1)}
            layer["padding"] = keys.take("padding", default="same")
        layers.append(layer)
    elif kind == "embedding":
        layers.append({"type": kind, "size": keys.require("size")})
    elif kind in ("pooling", "pool1d", "pool2d", "flatten"):
        layers.append(_pooling(keys, kind))
    elif kind in _RECURRENT:
        cell = keys.take("cell", default=kind.removeprefix("internal_"))
        layers.append({"type": "gru" if cell == "gru" else "lstm", "size": keys.require("size")})
        section["sequence_length"] = int(fixed(keys, "horizon", keys.take("horizon", "length", default=15))) + 1
        keys.note("", "it remembers the whole episode, and only its gradient stops at the horizon")
    elif kind == "dropout":
        layers.append({"type": kind, "rate": fixed(keys, "rate", keys.require("rate"))})
    elif kind == "activation" and layers and layers[-1].get("activation") == "linear":
        layers[-1]["activation"] = _activation(keys, keys.require("nonlinearity"))
    else:
        layers += [{"type": _RENAMED[kind]}] if kind in _RENAMED else []
        keys.note("", f"{kind} has no equivalent, and " + ("becomes layer_norm" if kind in _RENAMED else "is left out"))
        keys.unread.clear()
    if rate := keys.take("dropout"):
        layers.append({"type": "dropout", "rate": fixed(keys, "dropout", rate)})
    for name, value in list(keys.unread.items()):
        default_value = {"bias": True, "vars_trainable": True, "dilation": 1, "initialization_scale": 1}.get(name)
        if keys.take(name) is not None and value != default_value:
            keys.note(name, "has no equivalent in this layer, and is left out")


def _pooling(keys: Keys, kind: str) -> dict[str, Any]:
    reduction = keys.take("reduction", default="concat" if kind == "flatten" else "max")
    if reduction == "concat":
        return {"type": "flatten"}
    if reduction not in ("max", "mean", "average"):
        keys.note("reduction", "becomes mean")
    layer = {"type": "pooling", "reduction": "max" if reduction == "max" else "mean"}
    if kind == "pooling":
        return layer
    if keys.take("padding", default="same") == "same":
        keys.note("", "pools without padding")
    return layer | {"window": _side(keys, "window", 2), "stride": _side(keys, "stride", 2)}


def is_network(given: Any) -> bool:
    """Whether the value of `policy` is just a network, rather than a policy section that contains one."""
    if not isinstance(given, Mapping):
        return True
    return "layers" in given or lower(given.get("type")) in ("auto", "layered", "keras")
