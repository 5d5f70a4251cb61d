"""Actors and critics, and how they are run on a replay batch.

A network is a *torso*, which turns observations into features, followed by *heads*. An actor has one head for each
named action, so its output, `policies`, maps the names of the actions to distributions.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from rlcore.algorithms.network_spec import network_spec, preprocessing
from rlcore.config.agents import LearningSettings
from rlcore.config.networks import CriticSettings
from rlcore.config.on_policy import OnPolicySettings
from rlcore.errors import InputError
from rlcore.memory.batch import Batch, RecurrentContext, ReplayBatch
from rlcore.ops import tf
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy import Interface, Spec
from rlcore.policy.actor import Actor
from rlcore.policy.arrays import Array, Arrays, Random, Shape
from rlcore.policy.heads import projection
from rlcore.policy.modules import ForwardPass, Module, Weight
from rlcore.policy.networks import Definition, chain, torso
from rlcore.policy.preprocessing import Preprocessing

Policies = dict[str, Any]
"""A distribution for each action, with `mode()`, `sample(random)` and, if stochastic, `log_prob` and `entropy`."""


def weights_of(*parts: Any) -> dict[str, Weight]:
    """The weights of networks, optimisers and target networks, in one mapping."""
    joined: dict[str, Weight] = {}
    for name, weight in (item for part in parts for item in part.weights.items()):
        if joined.setdefault(name, weight) is not weight:  # A shared torso has the same objects.
            raise InputError(f"Two parts keep {name!r}. Give each optimiser and target network its own path.")
    return joined


def build_actor(
    settings: LearningSettings, interface: Interface, head: Callable[[Spec], Definition], noisy: bool = False
) -> Actor:
    """An actor from `settings.network`, with `head(spec)` for each action. `noisy` applies to its dense layers."""
    states, steps = interface.states, preprocessing(settings, interface.states)
    definition = {
        "preprocessing": steps,
        "network": network_spec(settings.network, states, Preprocessing(states, steps).outputs, noisy),
        "heads": {name: head(spec) for name, spec in interface.actions.items()},
    }
    return Actor(states, interface.actions, definition)


def _critic_spec(settings: LearningSettings, interface: Interface, actor: Actor) -> Definition:
    critic: CriticSettings | None = getattr(settings, "critic", None)
    if critic is None:
        return actor.definition["network"]
    return network_spec(critic.applied_to(settings.network), interface.states, actor.preprocessing.outputs, noisy=False)


class ActorCritic:
    """A stochastic actor and a state-value critic V(s), which may share the actor's torso. Without a critic, V is 0."""

    def __init__(self, settings: OnPolicySettings, interface: Interface, shared: bool | None, has_critic: bool) -> None:
        def head(spec: Spec) -> Definition:
            if spec.type != "float":
                return {"type": "bernoulli" if spec.type == "bool" else "categorical"}
            options = {} if settings.distribution == "beta" else {"initial_log_std": settings.initial_log_std}
            return {"type": settings.distribution, **options}

        actor = self.actor = build_actor(settings, interface, head)
        spec = _critic_spec(settings, interface, actor)
        if shared is None:  # a second copy of a large torso would double the cost
            shared = settings.critic is None and (actor.convolves or "keras" in spec)
        self.has_critic, self.shared = has_critic, shared or not has_critic
        self.torso = actor.torso if self.shared else torso("critic", actor.preprocessing.outputs, spec)
        zero = Module(lambda p, x: p.xp.broadcast_to(np.float32(0), p.lead), ())
        self.head = projection("critic/head", self.torso.shape, ()) if has_critic else zero
        self.weights = weights_of(actor, self.torso, self.head)
        self.critic_weights = {name: weight for name, weight in self.weights.items() if name not in actor.weights}
        self.internals = {**actor.internals, **self.torso.internals}

    def act(self, p: ForwardPass, inputs: Arrays, masks: Arrays) -> dict[str, Array]:
        if self.torso.internals and not self.shared:  # keeps the critic's recurrent state up to date
            self.torso.apply(p, inputs)
        return self.actor.act(p, inputs, masks)

    def value(self, p: ForwardPass, inputs: Arrays) -> Array:
        return self.head.apply(p, self.torso.apply(p, inputs))

    def next_value(self, p: ForwardPass, batch: Batch, value: Array) -> Array:
        """V(batch.next_states), where `value` is V(batch.states). It continues from the recurrent state in `p`.

        Convolutions are costly, and a step's next observation is mostly the following step's. It is then not repeated.
        """
        if self.internals or not self.actor.convolves:
            return self.value(p, batch.next_states)
        follows = tf.ones_like(batch.terminated[1:])
        for name, states in batch.states.items():
            follows &= tf.reduce_all(batch.next_states[name][:-1] == states[1:], range(2, len(states.shape)))
        last = replace(p, lead=(1, p.lead[1])), {name: x[-1:] for name, x in batch.next_states.items()}
        return tf.cond(
            tf.reduce_all(follows | batch.terminated[:-1]),  # No value is used after termination.
            lambda: tf.concat([value[1:], self.value(*last)], 0),
            lambda: self.value(p, batch.next_states),
        )

    def policies_and_value(self, p: ForwardPass, inputs: Arrays, masks: Arrays) -> tuple[Policies, Array]:
        features = self.actor.torso.apply(p, inputs)
        value = self.head.apply(p, features) if self.shared else self.value(p, inputs)
        return self.actor.from_features(p, features, masks), value


class QNetworks:
    """`count` critics Q(s, a) of float actions.

    They share a torso, which sees only the state and ends with the last recurrent layer, if there is one.
    The actions are appended to its features, and each critic has its own copy of the remaining layers.
    """

    def __init__(
        self,
        settings: LearningSettings,
        interface: Interface,
        actor: Actor,
        count: int,
        outputs: Shape = (),
        path: str = "critic",
    ) -> None:
        spec, self._actions = _critic_spec(settings, interface, actor), interface.actions
        cut = max((i + 1 for i, layer in enumerate(spec["layers"]) if layer["type"] in ("lstm", "gru")), default=0)
        self.torso = torso(path, actor.preprocessing.outputs, {**spec, "layers": spec["layers"][:cut]})
        layers, width = spec["layers"][cut:], self.torso.shape[0] + sum(a.size for a in self._actions.values())
        if not any(layer["type"] == "dense" for layer in layers):  # Q would be linear in the action
            layers = [{"type": "dense", "size": 256, "activation": "relu"}, *layers]
        bodies = [chain(f"{path}/q{i}", (width,), layers) for i in range(count)]
        self._parts = [
            (body, projection(f"{path}/q{i}/head", body.shape, outputs, 0.1)) for i, body in enumerate(bodies)
        ]
        self.weights = weights_of(self.torso, *(module for part in self._parts for module in part))

    def apply(self, p: ForwardPass, features: Array, actions: Arrays, count: int | None = None) -> list[Array]:
        """The Q value of each of the first `count` critics, from the torso's features."""
        xp = p.xp
        x = xp.concat([features, *(xp.reshape(actions[n], (-1, spec.size)) for n, spec in self._actions.items())], -1)
        return [head.apply(p, body.apply(p, x)) for body, head in self._parts[:count]]

    def current(
        self,
        params: Arrays,
        batch: ReplayBatch,
        actions: Arrays,
        random: Random,
        dropout: bool = True,
        count: int | None = None,
    ) -> list[Array]:
        """Q(batch.states, actions) of each of the first `count` critics."""
        return self.apply(*current_features(self.torso, params, batch, random, dropout), actions, count)

    def next(self, params: Arrays, batch: ReplayBatch, actions: Arrays, random: Random) -> list[Array]:
        """Each critic's Q(batch.next_states, actions)."""
        return self.apply(*next_features(self.torso, params, batch, random), actions)

    def joint(
        self, params: Arrays, batch: ReplayBatch, next_actions: Arrays, random: Random
    ) -> tuple[list[Array], list[Array]]:
        """`current` for the batch's actions and `next`, as one batch. So batch normalisation treats both alike."""
        p, features = current_features(self.torso, params, batch, random)
        features = tf.concat([features, next_features(self.torso, params, batch, random)[1]], 0)
        actions = {name: tf.concat([batch.actions[name], next_actions[name]], 0) for name in self._actions}
        length, size = p.lead
        both = self.apply(replace(p, lead=(2 * length, size)), features, actions)
        return [q[:length] for q in both], [q[length:] for q in both]


def q_estimates(actor: Actor, p: ForwardPass, inputs: Arrays, masks: Arrays) -> dict[str, Any]:
    """For an actor with `action_values` heads: all `q_values`, and as `value` the mean of the best allowed ones."""
    heads = actor.distributions(p, inputs, masks)
    best = p.xp.concat([p.xp.reshape(head.best(), (*p.lead, -1)) for head in heads.values()], -1)
    return {"value": p.xp.mean(best, -1), "q_values": {name: head.values for name, head in heads.items()}}


def current_policies(actor: Actor, params: Arrays, batch: ReplayBatch, random: Random) -> Policies:
    """The actor's distributions in `batch.states`, under the batch's masks."""
    return actor.from_features(*current_features(actor.torso, params, batch, random), batch.masks)


def next_policies(actor: Actor, params: Arrays, batch: ReplayBatch, random: Random) -> Policies:
    """The actor's distributions in `batch.next_states`, under their masks."""
    return actor.from_features(*next_features(actor.torso, params, batch, random), batch.next_masks)


def current_features(
    network: Module, params: Arrays, batch: ReplayBatch, random: Random, dropout: bool = True
) -> tuple[ForwardPass, Array]:
    """Runs a torso on `batch.states`. Returns the forward pass with which to run heads, and the features."""
    p = ForwardPass(TENSORFLOW, params, tuple(batch.reward.shape), {}, random=random, learning=dropout)
    if (context := batch.context) is None:
        return p, network.apply(p, batch.states)
    p.internals.update(context.internals)
    if context.burn_in:  # refreshes the stored recurrent state, without a gradient (Kapturowski et al., 2019)
        frozen = {name: tf.stop_gradient(params[name]) for name in network.weights}
        _unroll(network, replace(p, params=frozen, learning=False), context, slice(context.burn_in))
    return p, _unroll(network, p, context, slice(context.burn_in, context.burn_in + p.lead[0]))


def next_features(network: Module, params: Arrays, batch: ReplayBatch, random: Random) -> tuple[ForwardPass, Array]:
    """The same for `batch.next_states`."""
    p = ForwardPass(TENSORFLOW, params, tuple(batch.reward.shape), {}, random=random)
    if (context := batch.context) is None:
        return p, network.apply(p, batch.next_states)
    p.internals.update(context.internals)
    rows = tf.reshape(context.next_index * p.lead[1] + np.arange(p.lead[1]), [-1])
    return p, tf.gather(_unroll(network, p, context, slice(None)), rows)


def _unroll(network: Module, p: ForwardPass, context: RecurrentContext, steps: slice) -> Array:
    """Runs along a part of the sequence, and advances `p.internals`."""
    first, inputs = context.first[steps], {name: x[steps] for name, x in context.states.items()}
    return network.apply(replace(p, lead=tuple(first.shape), first=first), inputs)
