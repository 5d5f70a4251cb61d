"""Each Tensorforce agent as one of rlcore's algorithms, with Tensorforce's defaults and meanings."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rlcore.errors import InputError
from rlcore.policy.specs import Specs
from rlcore.tensorforce.keys import Keys, Ledger
from rlcore.tensorforce.networks import is_network, network
from rlcore.tensorforce.schedules import extent, fixed, schedule

_EPISODE_ROLLOUT = 32
"""Under a trainer, the steps after which an agent that counts episodes looks whether an update is due."""
_BASELINE = "baseline", "critic", "baseline_network", "critic_network", "baseline_policy"


@dataclass
class Draft:
    """The `agent` section while it is being written."""

    keys: Keys
    old: bool
    """Whether the config is for 0.5."""
    actions: Specs | None
    parallel: int
    agent: dict[str, Any] = field(default_factory=dict)
    updates_itself: bool = True

    def __post_init__(self) -> None:
        self.estimating = [self.keys]
        """Where the keys about rewards and returns lie."""

    def carry(self, owner: Keys, ours: str, *names: str, default: Any) -> None:
        self.agent[ours] = schedule(owner, names[0], owner.take(*names, default=default))

    def basics(self, kind: str) -> None:
        self.agent |= {
            "type": kind,
            "network": network(self.keys, "network", self.keys.take("network", default="auto")),
        }
        self.carry(self.keys, "discount", "discount", default=0.99)
        self.carry(self.keys, "learning_rate", "learning_rate", default=3e-4 if self.old else 1e-3)

    def batching(self, owner: Keys, name: str, usual_size: int, usual_share: float = 1.0) -> tuple[int, int]:
        """The batch size, and after how many new units an update comes. A float is a share of the batch."""
        given = owner.take("batch_size", default=usual_size) if self.old else owner.need("batch_size")
        size = int(fixed(owner, "batch_size", given))
        usual = usual_share if name not in owner.left and not self.old else 1.0
        every = owner.take(name, default=usual)
        if every == "never":
            self.updates_itself = False
            owner.say(name, "holds in a script, but `rlcore train` updates after each batch")
        every = 1.0 if every in ("never", "batch_size") else fixed(owner, name, every)
        return size, max(1, math.floor(every * size)) if isinstance(every, float) else every

    def horizon(self, owner: Keys, default: Any) -> Any:
        """Rewards before bootstrapping, with 0 for the whole episode. 0.5 sums one more than it says."""
        given = owner.take("horizon", default=default)
        if given == "episode":
            return 0
        value = schedule(owner, "horizon", given, offset=self.old)
        if extent(value)[0] >= 1:
            return value
        owner.say("horizon", "is at least 1")
        if not isinstance(value, dict):
            return 1
        return (
            value
            | {k: max(value[k], 1) for k in ("initial", "final") if k in value}
            | ({"values": [max(x, 1) for x in value["values"]]} if "values" in value else {})
        )

    def compare_critic(self, given: Any) -> None:
        if given is not None and network(Keys({}, "", Ledger()), "", given) != self.agent["network"]:
            self.keys.say("baseline", "has no equal: the critic is approximated by a network of the policy's design")


def _optimizer(owner: Keys, name: str, given: Any) -> dict[str, Any]:
    """An optimiser, and what wraps it, as on-policy settings."""
    keys = owner.inner(name, given, "optimizer")
    kind, inner, found = keys.take("type"), keys.take("optimizer"), {}
    if kind is None or kind == "optimizer_wrapper":
        kind, inner = (inner, None) if isinstance(inner, str | None) else (None, inner)
    if inner is not None:
        found = _optimizer(keys, "optimizer", inner)
    elif kind not in (None, "adam", "adamw", "rmsprop", "sgd"):
        keys.say("", f"{kind} has no equal, and becomes adam")
    elif kind:
        found["optimizer"] = kind
    if (rate := keys.take("learning_rate")) is not None:
        found["learning_rate"] = schedule(keys, "learning_rate", rate)
    if steps := keys.take("multi_step", "num_steps"):
        found["epochs"] = int(fixed(keys, "multi_step", steps))
    if share := keys.take("subsampling_fraction", "fraction"):
        found |= _subsample(keys, share)
    if norm := keys.take("gradient_norm_clipping"):
        found["max_gradient_norm"] = schedule(keys, "gradient_norm_clipping", norm)
    keys.skip_rest("has no equal in this optimiser, and is left out")
    return found


def _subsample(owner: Keys, given: Any) -> dict[str, Any]:
    share = fixed(owner, "subsampling_fraction", given)
    if isinstance(share, int):
        return {"subsample": 1.0, "batch_size": share}
    return {"subsample": share} if share < 1 else {}


def _on_policy(draft: Draft, policy: Keys, in_episodes: bool, size: int, every: int, name: str) -> None:
    """What all agents have that learn from their latest steps."""
    keys, agent = draft.keys, draft.agent
    agent |= {"batch_size": None, "epochs": 1, "gae_lambda": 1, "normalize_advantages": False}
    if in_episodes:
        agent |= {"batch_episodes": max(size, every), "update_episodes": min(size, every) if every < size else None}
        agent["rollout_steps"] = _EPISODE_ROLLOUT
    else:
        agent |= {"batch_episodes": None, "rollout_steps": max(1, every // draft.parallel)}
    if every > size or (every < size and not in_episodes):
        keys.say(name, f"each update learns from the {every} new {'episodes' if in_episodes else 'steps'}, not {size}")
    draft.carry(keys, "entropy_weight", "entropy_regularization", default=0)
    bounded = all(spec.choices or spec.is_bounded for spec in (draft.actions or {}).values())
    beta = policy.take("use_beta_distribution", default=draft.old)
    agent["distribution"] = (
        "gaussian" if not bounded or (draft.old and not beta) else "beta" if beta else "squashed_gaussian"
    )
    if keys.take("memory") not in (None, "minimum"):
        keys.say("memory", "has no effect, as an update learns from the latest steps")


def _baseline(draft: Draft, usual: Any = None) -> None:
    """A float is the weight of half the squared error in the policy's loss, and a dict is an optimiser of its own."""
    keys, agent = draft.keys, draft.agent
    critic = keys.take(*_BASELINE, default=usual)
    given = keys.take("baseline_optimizer", "critic_optimizer", default=None if critic is None else 1.0)
    draft.compare_critic(critic)
    own = {} if isinstance(given, int | float | None) else _optimizer(keys, "baseline_optimizer", given)
    if others := [k for k in own if k not in ("learning_rate", "epochs") and own[k] != agent.get(k, "adam")]:
        keys.say(
            "baseline_optimizer", f"the critic learns from whole batches with the policy's rule, so {others} differ"
        )
    rate, steps = own.get("learning_rate", 3e-4 if draft.old else 1e-3), own.get("epochs", 1)
    if agent["type"] == "trpo":
        agent |= {"learning_rate": rate, "critic_steps": steps} if own else {"learning_rate": 1e-3}
        if not own:
            keys.say("baseline_optimizer", "trpo always has a baseline here, with an Adam of its own")
    elif isinstance(given, int | float | None):
        agent |= {"baseline": given is not None, "value_weight": (given or 0) / 2}
        agent["network"] |= {"shared": critic is None} if given is not None else {}
    else:
        agent |= {"baseline": True, "critic_learning_rate": rate, "critic_steps": steps}


def _episodic(draft: Draft, kind: str) -> None:
    """`vpg`, `ppo` and `trpo` count whole episodes, and learn from their full returns."""
    keys, agent = draft.keys, draft.agent
    rate = keys.left.get("learning_rate")
    draft.basics(kind)
    _on_policy(draft, keys, True, *draft.batching(keys, "update_frequency", 10), "update_frequency")
    if kind == "ppo":
        agent["epochs"] = int(fixed(keys, "multi_step", keys.take("multi_step", "optimization_steps", default=10)))
        agent |= _subsample(keys, keys.take("subsampling_fraction", default=0.33)) | {"clip_interval": "reciprocal"}
        draft.carry(keys, "clip_range", "likelihood_ratio_clipping", default=0.2 if draft.old else 0.25)
    if kind == "trpo":
        agent["max_kl"] = agent["learning_rate"] if rate is not None else 1e-3 if draft.old else 1e-2
        tries = keys.take("linesearch_iterations", "ls_max_iterations", default=10)
        agent["line_search_steps"] = max(1, int(fixed(keys, "linesearch_iterations", tries)))
        agent |= _subsample(keys, keys.take("subsampling_fraction", default=1.0))
        keys.lacks("likelihood_ratio_clipping", "has no effect, as trpo bounds the KL divergence")
    _baseline(draft)


def _n_step(draft: Draft, owner: Keys, default: Any) -> None:
    draft.agent["horizon"] = horizon = draft.horizon(owner, default)
    if horizon != 1 and not draft.agent["batch_episodes"]:
        owner.say(
            "horizon", "a return also stops at the end of its batch, where only a baseline can stand in for the rest"
        )


def _actor_critic(draft: Draft, subtracts: bool) -> None:
    keys = draft.keys
    draft.basics("a2c")
    _on_policy(draft, keys, False, *draft.batching(keys, "update_frequency", 10), "update_frequency")
    _n_step(draft, keys, 0 if draft.old else 1)
    _baseline(draft, "auto")
    keys.lacks("state_action_value", "has no equal: the critic values states")
    if not subtracts:
        keys.say("agent", "ac becomes a2c, which subtracts the value from the return")


def _off_policy(draft: Draft, owner: Keys, size: int, every: int, start: Any, default_horizon: Any) -> None:
    keys, agent = draft.keys, draft.agent
    horizon = draft.horizon(owner, default_horizon)
    if not horizon:
        horizon = 100
        owner.say("horizon", f"a replayed return sums at most {horizon} rewards")
    rollout = max(1, every // draft.parallel)
    agent |= {"batch_size": size, "rollout_steps": rollout, "gradient_steps": 1, "horizon": horizon}
    agent["learning_starts"] = max(size, int(fixed(keys, "start_updating", start or 0))) - 1
    if start:
        keys.say("start_updating", "is kept to, and until then actions are random")
    memory = keys.inner("memory", keys.take("memory", default="minimum"), "capacity")
    memory.lacks("type", "is drawn from uniformly", "replay")
    capacity = memory.take("capacity", default="minimum")
    least = size + draft.parallel * (2 * rollout + round(extent(horizon)[1]) + 64)
    agent["memory"] = {"capacity": least if capacity == "minimum" else max(capacity, least)}
    if capacity != "minimum" and capacity < least:
        keys.say("memory", f"grows to {least}, to hold a batch and what surrounds its steps")


def _q_learning(draft: Draft, double: bool, dueling: bool) -> None:
    keys = draft.keys
    draft.basics("dqn")
    sizes = draft.batching(keys, "update_frequency", 32, 0.25)
    _off_policy(draft, keys, *sizes, keys.take("start_updating"), 0 if draft.old else 1)
    draft.agent |= {"double": double and not (dueling and draft.old), "dueling": dueling}
    draft.carry(keys, "huber_delta", "huber_loss", default=0)
    draft.carry(keys, "target_update_weight", "target_update_weight", default=1)
    frequency = keys.take("target_sync_frequency", default=1)
    draft.agent["target_sync_frequency"] = int(fixed(keys, "target_sync_frequency", frequency))


def _without_targets(draft: Draft) -> None:
    """Tensorforce's DPG has no target networks, which is the same as copying them at every step."""
    keys, agent = draft.keys, draft.agent
    agent |= {"target_update_weight": 1, "target_sync_frequency": 1, "action_noise": 0}
    draft.compare_critic(keys.take(*_BASELINE))
    given = keys.take("critic_optimizer", "baseline_optimizer", default=1.0)
    own = {} if isinstance(given, int | float) else _optimizer(keys, "critic_optimizer", given)
    if given not in (1, "adam") and (not own or any(x != agent.get(key, "adam") for key, x in own.items())):
        keys.say("critic_optimizer", "the critic has an optimiser of its own, with the policy's settings")


def _deterministic(draft: Draft) -> None:
    keys = draft.keys
    draft.basics("ddpg")
    sizes = draft.batching(keys, "update_frequency", 32)
    _off_policy(draft, keys, *sizes, keys.take("start_updating"), 0 if draft.old else 1)
    keys.lacks("use_beta_distribution", "has no effect, as the policy is one action, through a tanh")
    _without_targets(draft)


def _general(draft: Draft) -> None:
    """The `tensorforce` agent. Its objective chooses the algorithm."""
    keys, agent = draft.keys, draft.agent
    if keys.left.get("update") is None:
        raise InputError("update is required by the tensorforce agent, which is meant unless `agent` names another.")
    given = keys.take("policy", "network", default="auto")
    policy = keys.inner("policy", {} if is_network(given) else given)
    if is_network(given):
        agent["network"] = network(keys, "policy", "auto" if given == "default" else given)
    else:
        agent["network"], _ = network(policy, "network", policy.take("network", default="auto")), policy.take("type")
    update = keys.inner("update", keys.need("update"), "batch_size")
    in_episodes, start = update.take("unit", default="timesteps") == "episodes", update.take("start")
    size, every = draft.batching(update, "frequency", 10)
    estimation = keys.inner("reward_estimation", keys.need("reward_estimation"), "horizon")
    draft.estimating.append(estimation)
    draft.carry(estimation, "discount", "discount", default=1)
    optimizer = _optimizer(keys, "optimizer", keys.take("optimizer", default="adam"))
    optimizer.setdefault("learning_rate", 3e-4 if draft.old else 1e-3)
    objective = keys.inner("objective", keys.need("objective"))
    kind = objective.need("type")
    if kind == "policy_gradient":
        clip = objective.take("clipping_value")
        ratio = objective.take("importance_sampling", "ratio_based") or clip
        agent["type"] = "ppo" if ratio else "vpg" if in_episodes else "a2c"
        _on_policy(draft, policy, in_episodes, size, every, "update")
        agent |= optimizer | {"per_component": objective.take("early_reduce") is False}
        if ratio:
            agent |= {"clip_interval": "reciprocal", "clip_range": schedule(objective, "clipping_value", clip or 1e6)}
        _n_step(draft, estimation, "episode")
        draft.carry(estimation, "gae_lambda", "trace_decay", default=1)
        _baseline(draft)
        if start:
            update.say("start", "has no effect, and updates begin with the first full batch")
    elif kind in ("value", "action_value", "state_value", "deterministic_policy_gradient", "det_policy_gradient"):
        agent["type"] = "dqn" if kind.endswith("value") else "ddpg"
        agent |= {key: x for key, x in optimizer.items() if key in ("optimizer", "learning_rate", "max_gradient_norm")}
        if in_episodes or "subsample" in optimizer:
            keys.say("update", "counts timesteps, and batches are not subsampled, as this agent replays single steps")
        _off_policy(draft, estimation, size, every, start, 1)
        agent["gradient_steps"] = optimizer.get("epochs", 1)
        keys.say("objective", f"is approximated by {agent['type']}, which bootstraps after the horizon")
        if agent["type"] == "dqn":
            agent |= {"double": False, "target_sync_frequency": 1}
            draft.carry(objective, "huber_delta", "huber_loss", default=0)
            for name in (*_BASELINE, "baseline_optimizer"):
                keys.lacks(name, "has no effect. See agent.target_sync_frequency for a target network")
        else:
            _without_targets(draft)
    else:
        raise InputError(f"objective: {kind!r:.80} has no equal here. Use a policy gradient or a value objective.")
    for name in (
        "estimate_advantage",
        "predict_horizon_values",
        "estimate_horizon",
        "predict_action_values",
        "estimate_actions",
    ):
        if estimation.take(name) is not None:
            estimation.say(name, "has no effect: any critic both bootstraps and, in a policy gradient, is subtracted")
    keys.lacks(
        "baseline_objective", "has no effect, as a critic always learns by squared error", "value", "state_value"
    )
    for section in (policy, objective):
        section.skip_rest("has no equal, and is left out")


def _baseline_agent(draft: Draft, kind: str) -> None:
    draft.agent["type"] = kind
    if kind == "constant" and (values := draft.keys.take("action_values")) is not None:
        draft.agent["action_values"] = values


AGENTS: Mapping[str, Callable[[Draft], None]] = {
    **dict.fromkeys(("tensorforce", "default"), _general),
    **dict.fromkeys(("vpg", "reinforce"), partial(_episodic, kind="vpg")),
    "ppo": partial(_episodic, kind="ppo"),
    "trpo": partial(_episodic, kind="trpo"),
    "a2c": partial(_actor_critic, subtracts=True),
    "ac": partial(_actor_critic, subtracts=False),
    "dqn": partial(_q_learning, double=False, dueling=False),
    **dict.fromkeys(("double_dqn", "ddqn"), partial(_q_learning, double=True, dueling=False)),
    "dueling_dqn": partial(_q_learning, double=True, dueling=True),
    **dict.fromkeys(("dpg", "ddpg"), _deterministic),
    "random": partial(_baseline_agent, kind="random"),
    "constant": partial(_baseline_agent, kind="constant"),
}
