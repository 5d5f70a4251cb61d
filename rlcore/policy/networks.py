"""Builds a torso, which turns named states into one vector of features, from its JSON definition.

A definition is `{"branches": {state: [layer, ...]}, "layers": [layer, ...]}`. Each state goes through its branch, the
results are flattened and concatenated, and `layers` follow. A layer is `{"type": name, **options}`. With `"keras":
JSON`, that Keras model takes all states, in place of the branches.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from .arrays import Array, Arrays, Shape
from .errors import InputError
from .keras_torso import keras_torso
from .layers import batch_norm, dense, dropout, embedding, flatten, gru, layer_norm, lstm
from .modules import ForwardPass, Module, combine
from .spatial import channels_last, convolution, pooling
from .specs import Spec, Specs

Definition = Mapping[str, Any]

LAYERS: dict[str, Callable[..., Module]] = {
    "conv1d": partial(convolution, 1),
    "conv2d": partial(convolution, 2),
    **{f.__name__: f for f in (dense, pooling, flatten, channels_last, embedding, dropout, lstm, gru)},
    **{f.__name__: f for f in (layer_norm, batch_norm)},
}
JOINED = "<joined from> "
"""Before a state's name, it marks an input with the features of that state and of the absent ones that follow it."""
_SPATIAL = "conv1d", "conv2d", "pooling", "channels_last"


def chain(path: str, shape: Shape, layers: Sequence[Definition]) -> Module:
    """`layers` one after another, flattened at the end."""
    parts = []
    for index, layer in enumerate(layers):
        options = {key: value for key, value in layer.items() if key != "type"}
        try:
            parts.append(LAYERS[layer["type"]](f"{path}/{index}", shape, **options))
        except InputError as error:
            raise InputError(f"The {layer['type']} layer at {path}/{index} does not fit: {error}.") from None
        shape = parts[-1].shape
    parts.append(flatten(path, shape))
    # Leading convolutions and pooling are the costly part, so they may run on pieces of the batch in parallel.
    spatial = len(list(takewhile(lambda layer: layer["type"] in _SPATIAL, layers)))

    def in_sequence(modules: Sequence[Module], fwd: ForwardPass, x: Array) -> Array:
        for part in modules:
            x = part.apply(fwd, x)
        return x

    def apply(fwd: ForwardPass, x: Array) -> Array:
        if spatial:
            x = fwd.xp.by_rows(partial(in_sequence, parts[:spatial], fwd), x)
        return in_sequence(parts[spatial:], fwd, x)

    return combine(apply, parts[-1].shape, *parts)


def _branch(path: str, spec: Spec, layers: Sequence[Definition]) -> Module:
    """Converts a state to float32 and applies its layers. An int choice is one-hot encoded unless it is embedded."""
    embedded = bool(layers) and layers[0]["type"] == "embedding"
    one_hot = spec.dtype == "int64" and not embedded
    if embedded:
        layers = [{**layers[0], "choices": spec.choices}, *layers[1:]]
    rest = chain(path, (*spec.shape, spec.choices) if one_hot else spec.shape, layers)

    def apply(fwd: ForwardPass, x: Array) -> Array:
        x = x if len(fwd.lead) == 1 else fwd.xp.reshape(x, (-1, *spec.shape))
        if one_hot:
            x = fwd.xp.one_hot(x, spec.choices)
        elif not embedded and spec.dtype != "float32":
            x = fwd.xp.cast(x, "float32") * (1 / 255 if spec.is_image else 1.0)
        return rest.apply(fwd, x)

    return combine(apply, rest.shape, rest)


def _joined_branches(path: str, states: Specs, definitions: Mapping[str, Sequence[Definition]]) -> Module:
    branches = {name: _branch(f"{path}/{name}", spec, definitions.get(name, ())) for name, spec in states.items()}

    def apply(fwd: ForwardPass, inputs: Arrays) -> Array:
        parts, joined = [], None
        for name, branch in branches.items():
            if JOINED + name in inputs:
                joined = inputs[JOINED + name]
                parts.append(fwd.xp.reshape(joined, (-1, joined.shape[-1])))
            elif joined is None or name in inputs:
                parts.append(branch.apply(fwd, inputs[name]))
        return parts[0] if len(parts) == 1 else fwd.xp.concat(parts, -1)

    return combine(apply, (sum(branch.shape[0] for branch in branches.values()),), *branches.values())


def torso(path: str, states: Specs, definition: Definition) -> Module:
    """A module from inputs by name, with any leading axes, to rows of features."""
    if "keras" in definition:
        front = keras_torso(f"{path}/keras", states, definition["keras"])
    else:
        front = _joined_branches(f"{path}/branch", states, definition["branches"])
    rest = chain(path, front.shape, definition["layers"])
    return combine(lambda fwd, inputs: rest.apply(fwd, front.apply(fwd, inputs)), rest.shape, front, rest)
