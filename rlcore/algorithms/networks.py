"""Designs networks for any specs from the network settings."""

from collections.abc import Callable
from typing import Any

from rlcore.config.agents import AgentSettings
from rlcore.config.networks import NetworkSettings
from rlcore.policy.actor import Actor
from rlcore.policy.heads import projection
from rlcore.policy.modules import Module, combine
from rlcore.policy.networks import Definition, torso
from rlcore.policy.specs import Spec, Specs

MAX_ONE_HOT = 1024
"""A state with more values than this gets an embedding instead of a one-hot code."""


def design(network: NetworkSettings, states: Specs) -> Definition:
    """The definition of a torso."""
    embedding = [{"type": "embedding", "size": 64}]
    branches = {name: embedding for name, spec in states.items() if spec.choices > MAX_ONE_HOT}
    layers: list[Any] = [{"type": network.recurrent, "size": network.recurrent_size}] if network.recurrent else []
    layers += [{"type": "dense", "size": size, "activation": network.activation} for size in network.hidden]
    return {"branches": branches, "layers": layers}


def build_actor(settings: AgentSettings, states: Specs, actions: Specs, head: Callable[[Spec], Definition]) -> Actor:
    """An actor with `head(spec)` for each action."""
    numeric = [name for name, spec in states.items() if spec.dtype == "float32"]
    definition = {
        "normalize": numeric if settings.normalize_observations else [],
        "network": design(settings.network, states),
        "heads": {name: head(spec) for name, spec in actions.items()},
    }
    return Actor(states, actions, definition)


def stochastic_head(spec: Spec, initial_log_std: float) -> Definition:
    if spec.type == "float":
        return {"type": "gaussian", "initial_log_std": initial_log_std}
    return {"type": "bernoulli" if spec.type == "bool" else "categorical"}


def state_value(path: str, actor: Actor) -> Module:
    """A critic V(s) with a torso like the actor's, and weights of its own."""
    body = torso(path, actor.preprocessing.outputs, actor.definition["network"])
    head = projection(f"{path}/head", body.shape, ())
    return combine(lambda p, inputs: head.apply(p, body.apply(p, inputs)), (), body, head)
