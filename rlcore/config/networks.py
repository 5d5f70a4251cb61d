"""Settings of an agent's networks."""

from typing import Annotated, Literal

from rlcore.config.base import AnyCase, Count, Section

Activation = Annotated[Literal["tanh", "relu", "elu", "silu", "sigmoid", "linear"], AnyCase]


class NetworkSettings(Section):
    """The network that turns states into features."""

    hidden: tuple[Count, ...] = (64, 64)
    """Sizes of the dense layers."""
    activation: Activation = "tanh"
    """Activation of the dense layers."""
    recurrent: Annotated[Literal["lstm", "gru"] | None, AnyCase] = None
    """A recurrent layer before the dense ones."""
    recurrent_size: Count = 64
    """Units of the recurrent layer."""
    sequence_length: Count = 16
    """Steps through which a recurrent layer's gradient flows."""
