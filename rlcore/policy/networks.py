"""Builds a torso, which turns named states into one vector of features, from its JSON definition.

A definition is `{"branches": {state: [layer, ...]}, "layers": [layer, ...]}`. Each state goes through its
branch, the results are flattened and joined, and `layers` follow. A layer is `{"type": name, **options}`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from .arrays import Array, Arrays, Shape
from .layers import LAYERS, flatten
from .modules import Module, Pass, combine
from .specs import Spec, Specs

Definition = Mapping[str, Any]


def chain(path: str, shape: Shape, layers: Sequence[Definition]) -> Module:
    """`layers` one after another, flattened at the end."""
    parts = []
    for index, layer in enumerate(layers):
        options = {key: value for key, value in layer.items() if key != "type"}
        parts.append(LAYERS[layer["type"]](f"{path}/{index}", shape, **options))
        shape = parts[-1].shape
    parts.append(flatten(path, shape))

    def apply(p: Pass, x: Array) -> Array:
        for part in parts:
            x = part.apply(p, x)
        return x

    return combine(apply, parts[-1].shape, *parts)


def _branch(path: str, spec: Spec, layers: Sequence[Definition]) -> Module:
    """A state as float32 rows, then its layers. Choices become one-hot unless an embedding takes them."""
    embedded = bool(layers) and layers[0]["type"] == "embedding"
    one_hot = spec.dtype == "int64" and not embedded
    if embedded:
        layers = [{**layers[0], "choices": spec.choices}, *layers[1:]]
    rest = chain(path, (*spec.shape, spec.choices) if one_hot else spec.shape, layers)

    def apply(p: Pass, x: Array) -> Array:
        x = x if len(p.lead) == 1 else p.xp.reshape(x, (-1, *spec.shape))
        if one_hot:
            x = p.xp.one_hot(x, spec.choices)
        elif not embedded and spec.dtype != "float32":
            x = p.xp.cast(x, "float32") * (1 / 255 if spec.is_image else 1.0)
        return rest.apply(p, x)

    return combine(apply, rest.shape, rest)


def torso(path: str, states: Specs, definition: Definition) -> Module:
    """A module from inputs by name, with any leading axes, to rows of features."""
    branches = {
        name: _branch(f"{path}/branch/{name}", spec, definition["branches"].get(name, ()))
        for name, spec in states.items()
    }
    rest = chain(path, (sum(branch.shape[0] for branch in branches.values()),), definition["layers"])

    def apply(p: Pass, inputs: Arrays) -> Array:
        parts = [branch.apply(p, inputs[name]) for name, branch in branches.items()]
        return rest.apply(p, parts[0] if len(parts) == 1 else p.xp.concat(parts, -1))

    return combine(apply, rest.shape, *branches.values(), rest)
