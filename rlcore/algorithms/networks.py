"""Builds the networks that algorithms have in common."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rlcore.algorithms.network_spec import design, preprocessing
from rlcore.config.agents import LearningSettings
from rlcore.config.on_policy import OnPolicySettings
from rlcore.policy.actor import Actor
from rlcore.policy.arrays import Array, Arrays
from rlcore.policy.heads import projection
from rlcore.policy.interface import Interface
from rlcore.policy.modules import ForwardPass, Module
from rlcore.policy.networks import Definition, torso
from rlcore.policy.preprocessing import Preprocessing
from rlcore.policy.specs import Spec


def build_actor(
    settings: LearningSettings, interface: Interface, head: Callable[[Spec], Definition], noisy: bool = False
) -> Actor:
    """An actor with `head(spec)` for each action. `noisy` applies to the torso's dense layers."""
    states, steps = interface.states, preprocessing(settings, interface.states)
    definition = {
        "preprocessing": steps,
        "network": design(settings.network, states, Preprocessing(states, steps).outputs, noisy),
        "heads": {name: head(spec) for name, spec in interface.actions.items()},
    }
    return Actor(states, interface.actions, definition)


def stochastic_head(spec: Spec, settings: OnPolicySettings) -> Definition:
    if spec.type != "float":
        return {"type": "bernoulli" if spec.type == "bool" else "categorical"}
    options = {} if settings.distribution == "beta" else {"initial_log_std": settings.initial_log_std}
    return {"type": settings.distribution, **options}


class ActorCritic:
    """An actor with a critic V(s), on the actor's torso or on one of the same design. Without a critic, V is 0."""

    def __init__(self, actor: Actor, shared: bool | None, has_critic: bool = True) -> None:
        definition = actor.definition["network"]
        self.actor, self.has_critic = actor, has_critic
        self.shared = not has_critic or ((actor.convolves or "keras" in definition) if shared is None else shared)
        self.torso = actor.torso if self.shared else torso("critic", actor.preprocessing.outputs, definition)
        zero = Module(lambda p, x: p.xp.broadcast_to(np.float32(0), p.lead), ())
        self.head = projection("critic/head", self.torso.shape, ()) if has_critic else zero
        self.weights = {**actor.weights, **self.torso.weights, **self.head.weights}
        self.critic_weights = {name: weight for name, weight in self.weights.items() if name not in actor.weights}
        self.internals = {**actor.internals, **self.torso.internals}

    def act(self, p: ForwardPass, inputs: Arrays, masks: Arrays) -> dict[str, Array]:
        if self.torso.internals and not self.shared:  # the critic's memory must follow the episode too
            self.torso.apply(p, inputs)
        return self.actor.act(p, inputs, masks)

    def value(self, p: ForwardPass, inputs: Arrays) -> Array:
        return self.head.apply(p, self.torso.apply(p, inputs))

    def policies_and_value(self, p: ForwardPass, inputs: Arrays, masks: Arrays) -> tuple[dict[str, Any], Array]:
        features = self.actor.torso.apply(p, inputs)
        value = self.head.apply(p, features) if self.shared else self.value(p, inputs)
        return self.actor.from_features(p, features, masks), value
