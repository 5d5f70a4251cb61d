"""Settings of an agent's networks."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PlainSerializer, model_validator

from rlcore.config.base import AnyCase, Count, Described, ForTensorforce, Natural, Section
from rlcore.config.layers import Activation, Layers, Size


def _is_keras_model(value: Any) -> bool:
    return hasattr(value, "stateless_call") and hasattr(value, "to_json")


def long_form(network: Any) -> Any:
    """Expand the short forms of `network`, a plain list of layers or a Keras model, into a full section."""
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
    """Tensorforce's `auto` network. Each state gets layers that suit its type and rank.

    Vectors get dense layers, and states of higher rank get convolutions with global max pooling.
    """

    size: Size = 64
    """Units or channels of each layer."""
    depth: Annotated[Count, Field(le=64)] = 2
    """Layers for each state. For a bool or int state, the first of them is an embedding."""
    final_size: Size | None = None
    """Units of the dense layers that follow once several states are concatenated. By default `size`."""
    final_depth: Annotated[Natural, Field(le=64)] = 1
    """The number of dense layers that follow once several states are concatenated."""


class NetworkSettings(Section):
    """The network that turns states into features. A plain list is short for `layers`."""

    hidden: tuple[Size, ...] = (64, 64)
    """Sizes of the hidden dense layers. It is unused if `layers`, `auto` or `keras` is given."""
    activation: Activation = "tanh"
    """The activation function of the dense layers."""
    normalization: Annotated[Literal["batch_norm", "layer_norm"] | None, AnyCase] = None
    """Normalises each `hidden` layer before its activation. `batch_norm` also normalises their input."""
    recurrent: Annotated[Literal["lstm", "gru"] | None, AnyCase] = None
    """Adds a recurrent layer. It comes after the `branches`, and before the other layers."""
    recurrent_size: Size = 64
    """Units of the recurrent layer."""
    sequence_length: Annotated[Count, Field(le=4096)] = 16
    """The length of the training sequences of a recurrent network (truncated backpropagation through time)."""
    branches: dict[str, Layers] = Field(default_factory=dict)
    """Layers for single states, by name. By default an image gets convolutions, and a many-valued int an embedding."""
    layers: Layers | None = None
    """Layers that follow the concatenated `branches`, in place of `hidden`.

    If there is only one state, those before the first dense or recurrent layer form its branch.
    """
    auto: Annotated[AutoNetwork | None, ForTensorforce()] = None
    """Tensorforce's `auto` network, in place of `hidden`. Any `layers` come after it."""
    keras: KerasSource = None
    """A Keras model in place of `branches` and `layers`, or a function that builds one from the states' specs."""
    shared: bool | None = None
    """Whether an on-policy actor and critic share this network. By default only with convolutions or a Keras model."""

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, value: Any) -> Any:
        return long_form(value)

    @model_validator(mode="after")
    def _check_keras_is_alone(self) -> Self:
        if self.keras is not None and (self.layers is not None or self.branches or self.auto):
            raise ValueError("give either keras, or layers and branches")
        return self


class CriticSettings(Section):
    """The critic's own layers. Its branches and its `recurrent` layer are those of `agent.network`."""

    hidden: tuple[Size, ...] | None = None
    """Sizes of the critic's dense layers, in place of the actor's `hidden`, `layers`, `auto` or `keras`."""
    layers: Layers | None = None
    """The same as a list of any layers."""
    activation: Activation | None = None
    """The activation of the critic's dense layers. If null, the actor's."""

    @model_validator(mode="after")
    def _check_one_source(self) -> Self:
        if self.hidden is not None and self.layers is not None:
            raise ValueError("give either hidden or layers")
        return self

    def applied_to(self, network: NetworkSettings) -> NetworkSettings:
        """The critic's whole network, given the actor's."""
        given = {key: value for key, value in self if value is not None}
        replaced = dict.fromkeys(("layers", "auto", "keras")) if given.keys() & {"hidden", "layers"} else {}
        return network.model_copy(update=replaced | given)


Critic = Annotated[
    CriticSettings | None,
    Field(
        description="A network of the critic's own. If null, the critic has the same layers as the actor.",
        exclude_if=lambda critic: critic is None,  # Runs without one have the same settings as in format version 1.
    ),
]
