"""Turns the settings into JSON specs of the preprocessing and the torso, for any observation space."""

from itertools import takewhile
from typing import Any

from rlcore.config.agents import LearningSettings
from rlcore.config.layers import Layers
from rlcore.config.networks import AutoNetwork, NetworkSettings
from rlcore.errors import InputError
from rlcore.policy import Spec, Specs
from rlcore.policy.keras_torso import model_json
from rlcore.policy.networks import Definition
from rlcore.policy.preprocessing import Preprocessing
from rlcore.policy.steps import channels_come_first

MAX_ONE_HOT = 1024
"""A state with more values than this gets an embedding instead of a one-hot code."""

LayerSpecs = list[dict[str, Any]]


def _require_known(key: str, names: Any, states: Specs) -> None:
    if unknown := set(names) - set(states):
        raise InputError(f"{key} names {sorted(unknown)}, but the states are {list(states)}.")


def preprocessing(settings: LearningSettings, states: Specs) -> dict[str, LayerSpecs]:
    """Each state's steps, with the running normalisation that the settings add."""
    given = settings.preprocessing
    lists = given if isinstance(given, dict) else dict.fromkeys(states, given)
    _require_known("agent.preprocessing", lists.keys() - {"bool", "int", "float"}, states)
    chosen = {n: lists.get(n, lists.get(spec.type if spec.choices else "float", ())) for n, spec in states.items()}
    steps = {name: [step.model_dump(mode="json") for step in listed] for name, listed in chosen.items()}
    for name, spec in Preprocessing(states, steps).outputs.items():
        normalized = any(step["type"].endswith("_normalization") for step in steps[name])
        if settings.normalize_observations and spec.dtype == "float32" and not normalized:
            steps[name].append({"type": "running_normalization"})
    return steps


def _convolutions(shape: tuple[int, ...]) -> LayerSpecs:
    """The torso of Mnih et al. (2015) where it fits, and a smaller one for small images."""
    channels_first = channels_come_first(shape)
    side = min(shape[1:3] if channels_first else shape[:2])
    if side < 5:
        return []
    large = side >= 36
    plan = [(32, 8, 4), (64, 4, 2), (64, 3, 1)] if large else [(16, 3, 2 if side >= 16 else 1), (32, 3, 1)]
    return [
        *([{"type": "channels_last"}] if channels_first else []),
        *({"type": "conv2d", "size": size, "window": window, "stride": stride} for size, window, stride in plan),
        {"type": "dense", "size": 512 if large else 128, "activation": "relu"},
    ]


def _automatic_branch(observed: Spec, spec: Spec) -> LayerSpecs:
    """Convolutions for an image: bytes with two or more axes, or numbers or bools with three, before preprocessing."""
    if spec.choices > MAX_ONE_HOT:
        return [{"type": "embedding", "size": 64}]
    return _convolutions(spec.shape) if observed.is_image or (len(observed.shape) == 3 and not spec.num_values) else []


def _tensorforce_branch(spec: Spec, auto: AutoNetwork) -> LayerSpecs:
    first: LayerSpecs = [{"type": "embedding", "size": auto.size}] if spec.choices else []
    rank, depth = len(spec.shape) + len(first), auto.depth - len(first)
    if rank not in (2, 3):
        return first + [{"type": "dense", "size": auto.size}] * depth
    return [*first, *[{"type": f"conv{rank - 1}d", "size": auto.size, "padding": "same"}] * depth, {"type": "pooling"}]


def _tensorforce(inputs: Specs, auto: AutoNetwork) -> tuple[dict[str, LayerSpecs], LayerSpecs]:
    """The branches and the layers after them. A single state's dense layers go after, where critics add the actions."""
    branches = {name: _tensorforce_branch(spec, auto) for name, spec in inputs.items()}
    if len(branches) > 1:
        return branches, [{"type": "dense", "size": auto.final_size or auto.size}] * auto.final_depth
    ((name, layers),) = branches.items()
    leading = list(takewhile(lambda layer: layer["type"] != "dense", layers))
    return {name: leading}, layers[len(leading) :]


def _hidden(network: NetworkSettings) -> LayerSpecs:
    if not (kind := network.normalization):
        return [{"type": "dense", "size": size} for size in network.hidden]
    layers: LayerSpecs = [{"type": kind}] if kind == "batch_norm" else []
    for size in network.hidden:
        layers += [{"type": "dense", "size": size, "activation": "linear"}]
        layers += [{"type": kind, "activation": network.activation}]
    return layers


def network_spec(network: NetworkSettings, observed: Specs, inputs: Specs, noisy: bool) -> Definition:
    """A torso on `inputs`, which are the `observed` states after preprocessing."""

    def listed(layers: Layers) -> LayerSpecs:
        return [layer.model_dump(mode="json") for layer in layers]

    def completed(layers: LayerSpecs) -> LayerSpecs:
        dense = {"activation": network.activation, "noisy": noisy}
        return [dense | {k: v for k, v in x.items() if v is not None} if x["type"] == "dense" else x for x in layers]

    recurrent: LayerSpecs = [{"type": network.recurrent, "size": network.recurrent_size}] if network.recurrent else []
    if network.keras is not None:
        return {"keras": model_json(network.keras), "branches": {}, "layers": recurrent}
    _require_known("agent.network.branches", network.branches, inputs)
    branches = {name: listed(layers) for name, layers in network.branches.items()}
    layers: LayerSpecs = _hidden(network)
    if network.auto:
        built, layers = _tensorforce(inputs, network.auto)
        branches, layers = built | branches, layers + listed(network.layers or ())
    elif network.layers is not None:
        layers = listed(network.layers)
        leading = list(takewhile(lambda layer: layer["type"] not in ("dense", "lstm", "gru"), layers))
        if len(inputs) == 1 and not branches and leading:
            branches, layers = dict.fromkeys(inputs, leading), layers[len(leading) :]
    automatic = {name: _automatic_branch(observed[name], spec) for name, spec in inputs.items()}
    return {
        "branches": {name: completed(branch) for name, branch in (automatic | branches).items()},
        "layers": completed(recurrent + layers),
    }
