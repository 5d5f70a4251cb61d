"""Settings of an agent's networks."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PlainSerializer, model_validator

from rlcore.config.base import AnyCase, Count, Described, Natural, Section
from rlcore.config.layers import Activation, Layers, Size


def _is_keras_model(value: Any) -> bool:
    return hasattr(value, "stateless_call") and hasattr(value, "to_json")


def long_form(network: Any) -> Any:
    """Read a plain list of layers, or a Keras model, as the section that it stands for."""
    if isinstance(network, list | tuple):
        return {"layers": network}
    return {"keras": network} if _is_keras_model(network) else network


def _keras_source(value: Any) -> Any:
    if not (value is None or _is_keras_model(value) or (isinstance(value, str) and ":" in value)):
        raise ValueError(f"must be module:function, file.py:function or a keras.Model, not {value!r}")
    return value


KerasSource = Annotated[
    Any,
    AfterValidator(_keras_source),
    PlainSerializer(lambda value: value.to_json() if _is_keras_model(value) else value, when_used="json"),
    Described("`module:function` or `file.py:function`, or in Python a `keras.Model`"),
]


class AutoNetwork(Section):
    """Tensorforce's automatic network: layers for each state by its type and rank, and more if there are several."""

    size: Size = 64
    """Of each layer. Vectors get dense layers, and higher ranks convolutions with global max pooling."""
    depth: Annotated[Count, Field(le=64)] = 2
    """Layers for each state. A bool or an int starts with an embedding, which counts."""
    final_size: Size | None = None
    """Of the dense layers on several joined states. By default `size`."""
    final_depth: Annotated[Natural, Field(le=64)] = 1
    """How many of those there are."""


class NetworkSettings(Section):
    """The network that turns states into features. A plain list is its `layers`."""

    hidden: tuple[Size, ...] = (64, 64)
    """Sizes of the dense layers, unless `layers`, `auto` or `keras` is given."""
    activation: Activation = "tanh"
    """Activation of the dense layers."""
    recurrent: Annotated[Literal["lstm", "gru"] | None, AnyCase] = None
    """A recurrent layer after the branches, before the other layers."""
    recurrent_size: Size = 64
    """Units of the recurrent layer."""
    sequence_length: Annotated[Count, Field(le=4096)] = 16
    """Steps through which a recurrent layer's gradient flows."""
    branches: dict[str, Layers] = Field(default_factory=dict)
    """Layers for each state by name. Without its own, an image gets convolutions and a wide int an embedding."""
    layers: Layers | None = None
    """Layers on the joined branches. With one state, those before the first dense or recurrent one are its branch."""
    auto: AutoNetwork | None = None
    """Builds the branches and the first layers in Tensorforce's way, in place of `hidden`. `layers` follow."""
    keras: KerasSource = None
    """A Keras model in place of the branches and the layers. A function gets the states' specs and returns it."""
    shared: bool | None = None
    """Whether an on-policy actor and critic share a torso. By default they do with convolutions or a Keras model."""

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, value: Any) -> Any:
        return long_form(value)

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.keras is not None and (self.layers is not None or self.branches or self.auto):
            raise ValueError("give either keras, or layers and branches")
        return self
