"""Tensorforce's networks as rlcore's. A graph that is more than branches and a trunk is straightened out."""

from collections.abc import Mapping
from typing import Any

from rlcore.config.base import lower
from rlcore.policy.layers import ACTIVATIONS
from rlcore.tensorforce.keys import Keys, is_json_path, read_json
from rlcore.tensorforce.preprocessing import layers_in
from rlcore.tensorforce.schedules import fixed

Layers = list[dict[str, Any]]
_NEAREST = {"none": "linear", "swish": "silu", "leaky-relu": "relu", "crelu": "relu", "selu": "elu", "softsign": "tanh"}
_RECURRENT = "lstm", "gru", "rnn", "internal_lstm", "internal_gru", "internal_rnn"
_RENAMED = {"batch_normalization": "layer_norm", "instance_normalization": "layer_norm"}


def network(owner: Keys, name: str, given: Any) -> dict[str, Any]:
    """The `agent.network` section."""
    given = read_json(given) if is_json_path(given) else given
    if isinstance(given, list | tuple):
        return _listed(owner, name, given)
    keys = owner.inner(name, given)
    kind = keys.take("type", default="layered" if "layers" in keys.left else "auto")
    if kind == "auto":
        return _auto(keys)
    if kind in ("layered", "custom", "default"):
        return _listed(keys, "layers", keys.need("layers"))
    keys.say("", "a Keras model or a class of your own becomes the auto network. See agent.network.keras")
    keys.left.clear()
    return {"auto": {}}


def _auto(keys: Keys) -> dict[str, Any]:
    sizes = {key: x for key in ("size", "depth", "final_size", "final_depth") if (x := keys.take(key)) is not None}
    rnn = keys.take("rnn", "internal_rnn", default=False)
    if rnn is False:
        return {"auto": sizes}
    keys.say("rnn", "the LSTM remembers the whole episode, and only its gradient stops at the horizon")
    size = sizes.get("final_size", sizes.get("size", 64))
    return {
        "auto": sizes,
        "layers": [{"type": "lstm", "size": size}],
        "sequence_length": int(fixed(keys, "rnn", rnn)) + 1,
    }


def _flat(given: Any) -> list[Any]:
    return [x for part in given for x in _flat(part)] if isinstance(given, list | tuple) else [given]


def _listed(owner: Keys, name: str, given: Any) -> dict[str, Any]:
    """Stacks that each retrieve a state and register a result, which the last one joins, are branches."""
    section: dict[str, Any] = {}
    stacks: list[tuple[list[str], Layers, list[str]]] = [([], [], [])]
    joins = True
    for keys in layers_in(owner, name, _flat(given)):
        kind = keys.take("type", default="dense")
        keys.take("name")
        if kind == "retrieve":
            tensors, _ = _flat(keys.need("tensors")), keys.take("axis")
            joins &= keys.take("aggregation", default="concat") == "concat"
            stacks.append((tensors, [], []))
        elif kind == "register":
            stacks[-1][2].append(keys.need("tensor"))
        else:
            _add_layer(keys, kind, stacks[-1][1], section)
    *branches, (joined, trunk, _) = [stack for stack in stacks if any(stack)] or stacks
    registered = [tensor for _, _, outputs in branches for tensor in outputs]
    read = [tensor for inputs, _, _ in branches for tensor in inputs]
    simple = all(len(inputs) == len(outputs) == 1 for inputs, _, outputs in branches) and len(set(read)) == len(read)
    if joins and simple and set(registered) <= set(joined) and not {*registered, "states", "actions"} & set(read):
        if joined:
            owner.say(name, "every state joins the last stack, whether it is retrieved or not")
        return section | {"branches": {inputs[0]: layers for inputs, layers, _ in branches}, "layers": trunk}
    owner.say(
        name, "this graph of retrieve and register layers has no equal, and becomes its first and last stack in a row"
    )
    return section | {"layers": [*(branches[0][1] if branches else ()), *trunk]}


def _activation(keys: Keys, given: Any) -> str:
    if given in ACTIVATIONS:
        return str(given)
    if given not in ("none", "swish"):
        keys.say("", f"the activation {given} becomes {_NEAREST.get(given, 'relu')}")
    return _NEAREST.get(given, "relu")


def _side(keys: Keys, name: str, default: int) -> int:
    sides = _flat(keys.take(name, default=default))
    if len(set(sides)) > 1:
        keys.say(name, f"is {sides[0]} along both axes")
    return int(sides[0])


def _add_layer(keys: Keys, kind: str, layers: Layers, section: dict[str, Any]) -> None:
    is_off = "activation" in keys.left and keys.left["activation"] is None
    if kind in ("dense", "linear", "conv1d", "conv2d"):
        usual = "none" if is_off or kind == "linear" else "tanh" if kind == "dense" else "relu"
        layer = {
            "type": "dense",
            "size": keys.need("size"),
            "activation": _activation(keys, keys.take("activation", default=usual)),
        }
        if kind.startswith("conv"):
            layer |= {"type": kind, "window": _side(keys, "window", 3), "stride": _side(keys, "stride", 1)}
            layer["padding"] = keys.take("padding", default="same")
        layers.append(layer)
    elif kind == "embedding":
        layers.append({"type": kind, "size": keys.need("size")})
    elif kind in ("pooling", "pool1d", "pool2d", "flatten"):
        layers.append(_pooling(keys, kind))
    elif kind in _RECURRENT:
        cell = keys.take("cell", default=kind.removeprefix("internal_"))
        layers.append({"type": "gru" if cell == "gru" else "lstm", "size": keys.need("size")})
        section["sequence_length"] = int(fixed(keys, "horizon", keys.take("horizon", "length", default=15))) + 1
        keys.say("", "it remembers the whole episode, and only its gradient stops at the horizon")
    elif kind == "dropout":
        layers.append({"type": kind, "rate": fixed(keys, "rate", keys.need("rate"))})
    elif kind == "activation" and layers and layers[-1].get("activation") == "linear":
        layers[-1]["activation"] = _activation(keys, keys.need("nonlinearity"))
    else:
        layers += [{"type": _RENAMED[kind]}] if kind in _RENAMED else []
        keys.say("", f"{kind} has no equal here, and " + ("becomes layer_norm" if kind in _RENAMED else "is left out"))
        keys.left.clear()
    if rate := keys.take("dropout"):
        layers.append({"type": "dropout", "rate": fixed(keys, "dropout", rate)})
    for name, value in list(keys.left.items()):
        usual_value = {"bias": True, "vars_trainable": True, "dilation": 1, "initialization_scale": 1}.get(name)
        if keys.take(name) is not None and value != usual_value:
            keys.say(name, "has no equal in this layer, and is left out")


def _pooling(keys: Keys, kind: str) -> dict[str, Any]:
    reduction = keys.take("reduction", default="concat" if kind == "flatten" else "max")
    if reduction == "concat":
        return {"type": "flatten"}
    if reduction not in ("max", "mean", "average"):
        keys.say("reduction", "becomes mean")
    layer = {"type": "pooling", "reduction": "max" if reduction == "max" else "mean"}
    if kind == "pooling":
        return layer
    if keys.take("padding", default="same") == "same":
        keys.say("", "pools without padding")
    return layer | {"window": _side(keys, "window", 2), "stride": _side(keys, "stride", 2)}


def is_network(given: Any) -> bool:
    """Whether a policy is given as its network alone."""
    return (
        not isinstance(given, Mapping) or "layers" in given or lower(given.get("type")) in ("auto", "layered", "keras")
    )
