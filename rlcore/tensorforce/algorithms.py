"""Maps each Tensorforce agent to one of rlcore's algorithms, keeping Tensorforce's defaults and semantics."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rlcore.errors import InputError
from rlcore.policy import Specs
from rlcore.tensorforce.keys import Keys
from rlcore.tensorforce.networks import is_network, network
from rlcore.tensorforce.schedules import fixed, schedule, value_range

_EPISODE_ROLLOUT = 32
"""The rollout length of an agent that updates on whole episodes: how often a trainer checks if an update is due."""
_BASELINE = "baseline", "critic", "baseline_network", "critic_network", "baseline_policy"
_BOOTSTRAPPING = "predict_horizon_values", "estimate_horizon", "predict_action_values", "estimate_actions"


@dataclass
class Draft:
    """The `agent` section that is being built, and the config that it is built from."""

    keys: Keys
    is_v05: bool
    """Whether the config is for Tensorforce 0.5, whose defaults differ from those of 0.6."""
    actions: Specs | None
    parallel: int
    agent: dict[str, Any] = field(default_factory=dict)
    updates_itself: bool = True

    def __post_init__(self) -> None:
        self.reward_sections = [self.keys]
        """The sections of the config that may hold keys about rewards and returns."""

    def copy(self, parent: Keys, ours: str, *names: str, default: Any) -> None:
        """Set rlcore's setting `ours` from the Tensorforce parameter that is spelled as one of `names`."""
        self.agent[ours] = schedule(parent, names[0], parent.take(*names, default=default))

    def start(self, kind: str) -> None:
        self.agent["type"] = kind
        self.agent["network"] = network(self.keys, "network", self.keys.take("network", default="auto"))
        self.copy(self.keys, "discount", "discount", default=0.99)
        self.copy(self.keys, "learning_rate", "learning_rate", default=3e-4 if self.is_v05 else 1e-3)

    def batching(self, parent: Keys, name: str, default_size: int, default_share: float = 1.0) -> tuple[int, int]:
        """The batch size and update frequency, in episodes or steps. A float frequency is a fraction of the batch."""
        given = parent.take("batch_size", default=default_size) if self.is_v05 else parent.require("batch_size")
        size = int(fixed(parent, "batch_size", given))
        default = default_share if name not in parent.unread and not self.is_v05 else 1.0
        every = parent.take(name, default=default)
        if every == "never":
            self.updates_itself = False
            parent.note(name, "applies in a script, but `rlcore train` updates after each batch")
        every = 1.0 if every in ("never", "batch_size") else fixed(parent, name, every)
        return size, max(1, math.floor(every * size)) if isinstance(every, float) else every

    def horizon(self, parent: Keys, default: Any) -> Any:
        """The n of n-step returns, or 0 for the whole episode. Tensorforce 0.5 sums one more reward than its value."""
        given = parent.take("horizon", default=default)
        if given == "episode":
            return 0
        value = schedule(parent, "horizon", given, offset=self.is_v05)
        if value_range(value)[0] >= 1:
            return value
        parent.note("horizon", "is raised to at least 1")
        if not isinstance(value, dict):
            return 1
        if "values" in value:
            return value | {"values": [max(x, 1) for x in value["values"]]}
        return value | {end: max(value[end], 1) for end in ("initial", "final")}

    def compare_critic(self, given: Any) -> None:
        if given is not None and network(Keys({}), "", given) != self.agent["network"]:
            self.keys.note("baseline", "has no equivalent: the critic gets the same architecture as the policy")


def _optimizer(parent: Keys, name: str, given: Any) -> dict[str, Any]:
    """A Tensorforce optimiser, with wrappers such as `multi_step`, as settings of an on-policy agent."""
    keys = parent.nested(name, given, "optimizer")
    kind, inner, found = keys.take("type"), keys.take("optimizer"), {}
    if kind is None or kind == "optimizer_wrapper":
        kind, inner = (inner, None) if isinstance(inner, str | None) else (None, inner)
    if inner is not None:
        found = _optimizer(keys, "optimizer", inner)
    elif kind not in (None, "adam", "adamw", "rmsprop", "sgd"):
        keys.note("", f"{kind} has no equivalent, and becomes adam")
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
    keys.ignore_rest("has no equivalent in this optimiser, and is left out")
    return found


def _subsample(parent: Keys, given: Any) -> dict[str, Any]:
    share = fixed(parent, "subsampling_fraction", given)
    if isinstance(share, int):
        return {"subsample": 1.0, "batch_size": share}
    return {"subsample": share} if share < 1 else {}


def _on_policy(draft: Draft, policy: Keys, in_episodes: bool, size: int, every: int, name: str) -> None:
    """Convert what all on-policy agents have. An update uses `size` episodes or steps, and comes after `every`."""
    keys, agent = draft.keys, draft.agent
    agent |= {"batch_size": None, "epochs": 1, "gae_lambda": 1, "normalize_advantages": False}
    if in_episodes:
        agent |= {"batch_episodes": max(size, every), "update_episodes": min(size, every) if every < size else None}
        agent["rollout_steps"] = _EPISODE_ROLLOUT
    else:
        agent |= {"batch_episodes": None, "rollout_steps": max(1, every // draft.parallel)}
    if every > size or (every < size and not in_episodes):
        keys.note(name, f"each update learns from the {every} new {'episodes' if in_episodes else 'steps'}, not {size}")
    draft.copy(keys, "entropy_weight", "entropy_regularization", default=0)
    bounded = all(spec.choices or spec.is_bounded for spec in (draft.actions or {}).values())
    beta = policy.take("use_beta_distribution", default=draft.is_v05)
    without_beta = "gaussian" if draft.is_v05 else "squashed_gaussian"
    agent["distribution"] = "gaussian" if not bounded else "beta" if beta else without_beta
    if keys.take("memory") not in (None, "minimum"):
        keys.note("memory", "has no effect, as an update learns from the latest steps")


def _baseline(draft: Draft, default: Any = None) -> None:
    """Convert the critic. A float `baseline_optimizer` weights half its squared error, and a dict is an optimiser."""
    keys, agent = draft.keys, draft.agent
    critic = keys.take(*_BASELINE, default=default)
    given = keys.take("baseline_optimizer", "critic_optimizer", default=None if critic is None else 1.0)
    draft.compare_critic(critic)
    own = {} if isinstance(given, int | float | None) else _optimizer(keys, "baseline_optimizer", given)
    if others := [k for k in own if k not in ("learning_rate", "epochs") and own[k] != agent.get(k, "adam")]:
        keys.note("baseline_optimizer", f"the critic uses full batches and the policy's optimiser, so {others} differ")
    rate, steps = own.get("learning_rate", 3e-4 if draft.is_v05 else 1e-3), own.get("epochs", 1)
    if agent["type"] == "trpo":
        agent |= {"learning_rate": rate, "critic_steps": steps} if own else {"learning_rate": 1e-3}
        if not own:
            keys.note("baseline_optimizer", "trpo always has a baseline here, with an Adam of its own")
    elif isinstance(given, int | float | None):
        agent |= {"baseline": given is not None, "value_weight": (given or 0) / 2}
        agent["network"] |= {"shared": critic is None} if given is not None else {}
    else:
        agent |= {"baseline": True, "critic_learning_rate": rate, "critic_steps": steps}


def _episodic(draft: Draft, kind: str) -> None:
    """`vpg`, `ppo` and `trpo` count whole episodes, and learn from their full returns."""
    keys, agent = draft.keys, draft.agent
    rate = keys.unread.get("learning_rate")
    draft.start(kind)
    _on_policy(draft, keys, True, *draft.batching(keys, "update_frequency", 10), "update_frequency")
    if kind == "ppo":
        agent["epochs"] = int(fixed(keys, "multi_step", keys.take("multi_step", "optimization_steps", default=10)))
        agent |= _subsample(keys, keys.take("subsampling_fraction", default=0.33)) | {"clip_interval": "reciprocal"}
        draft.copy(keys, "clip_range", "likelihood_ratio_clipping", default=0.2 if draft.is_v05 else 0.25)
    if kind == "trpo":
        agent["max_kl"] = agent["learning_rate"] if rate is not None else 1e-3 if draft.is_v05 else 1e-2
        tries = keys.take("linesearch_iterations", "ls_max_iterations", default=10)
        agent["line_search_steps"] = max(1, int(fixed(keys, "linesearch_iterations", tries)))
        agent |= _subsample(keys, keys.take("subsampling_fraction", default=1.0))
        keys.ignore("likelihood_ratio_clipping", "has no effect, as trpo bounds the KL divergence")
    _baseline(draft)


def _n_step(draft: Draft, parent: Keys, default: Any) -> None:
    draft.agent["horizon"] = horizon = draft.horizon(parent, default)
    if horizon != 1 and not draft.agent["batch_episodes"]:
        parent.note("horizon", "a return also stops at the end of its batch, and bootstraps there only with a baseline")


def _actor_critic(draft: Draft, subtracts: bool) -> None:
    keys = draft.keys
    draft.start("a2c")
    _on_policy(draft, keys, False, *draft.batching(keys, "update_frequency", 10), "update_frequency")
    _n_step(draft, keys, 0 if draft.is_v05 else 1)
    _baseline(draft, "auto")
    keys.ignore("state_action_value", "has no equivalent: the critic estimates state values")
    if not subtracts:
        keys.note("agent", "ac becomes a2c, which subtracts the value from the return")


def _off_policy(draft: Draft, parent: Keys, size: int, every: int, start: Any, default_horizon: Any) -> None:
    keys, agent = draft.keys, draft.agent
    horizon = draft.horizon(parent, default_horizon)
    if not horizon:
        horizon = 100
        parent.note("horizon", f"a replayed return sums at most {horizon} rewards")
    rollout = max(1, every // draft.parallel)
    agent |= {"batch_size": size, "rollout_steps": rollout, "gradient_steps": 1, "horizon": horizon}
    agent["learning_starts"] = max(size, int(fixed(keys, "start_updating", start or 0))) - 1
    if start:
        keys.note("start_updating", "is respected, but until then actions are random")
    memory = keys.nested("memory", keys.take("memory", default="minimum"), "capacity")
    memory.ignore("type", "is sampled uniformly", "replay")
    capacity = memory.take("capacity", default="minimum")
    least = size + draft.parallel * (2 * rollout + round(value_range(horizon)[1]) + 64)
    agent["memory"] = {"capacity": least if capacity == "minimum" else max(capacity, least)}
    if capacity != "minimum" and capacity < least:
        keys.note("memory", f"grows to {least}, to hold a batch and the steps around it")


def _q_learning(draft: Draft, double: bool, dueling: bool) -> None:
    keys = draft.keys
    draft.start("dqn")
    sizes = draft.batching(keys, "update_frequency", 32, 0.25)
    _off_policy(draft, keys, *sizes, keys.take("start_updating"), 0 if draft.is_v05 else 1)
    draft.agent |= {"double": double and not (dueling and draft.is_v05), "dueling": dueling}
    draft.copy(keys, "huber_delta", "huber_loss", default=0)
    draft.copy(keys, "target_update_weight", "target_update_weight", default=1)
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
        keys.note("critic_optimizer", "the critic has an optimiser of its own, with the policy's settings")


def _deterministic(draft: Draft) -> None:
    keys = draft.keys
    draft.start("ddpg")
    sizes = draft.batching(keys, "update_frequency", 32)
    _off_policy(draft, keys, *sizes, keys.take("start_updating"), 0 if draft.is_v05 else 1)
    keys.ignore("use_beta_distribution", "has no effect, as the policy is deterministic")
    _without_targets(draft)


def _general(draft: Draft) -> None:
    """The `tensorforce` agent. Its objective chooses the algorithm."""
    keys, agent = draft.keys, draft.agent
    if keys.unread.get("update") is None:
        raise InputError("update is required by the tensorforce agent, which is the default of `agent`.")
    given = keys.take("policy", "network", default="auto")
    policy = keys.nested("policy", {} if is_network(given) else given)
    if is_network(given):
        agent["network"] = network(keys, "policy", "auto" if given == "default" else given)
    else:
        agent["network"] = network(policy, "network", policy.take("network", default="auto"))
        policy.take("type")
    update = keys.nested("update", keys.require("update"), "batch_size")
    in_episodes, start = update.take("unit", default="timesteps") == "episodes", update.take("start")
    size, every = draft.batching(update, "frequency", 10)
    estimation = keys.nested("reward_estimation", keys.require("reward_estimation"), "horizon")
    draft.reward_sections.append(estimation)
    draft.copy(estimation, "discount", "discount", default=1)
    optimizer = _optimizer(keys, "optimizer", keys.take("optimizer", default="adam"))
    optimizer.setdefault("learning_rate", 3e-4 if draft.is_v05 else 1e-3)
    objective = keys.nested("objective", keys.require("objective"))
    kind = objective.require("type")
    if kind == "policy_gradient":
        clip = objective.take("clipping_value")
        ratio = objective.take("importance_sampling", "ratio_based") or clip
        agent["type"] = "ppo" if ratio else "vpg" if in_episodes else "a2c"
        _on_policy(draft, policy, in_episodes, size, every, "update")
        agent |= optimizer | {"per_component": objective.take("early_reduce") is False}
        if ratio:
            agent |= {"clip_interval": "reciprocal", "clip_range": schedule(objective, "clipping_value", clip or 1e6)}
        _n_step(draft, estimation, "episode")
        draft.copy(estimation, "gae_lambda", "trace_decay", default=1)
        _baseline(draft)
        if start:
            update.note("start", "has no effect, and updates begin with the first full batch")
    elif kind in ("value", "action_value", "state_value", "deterministic_policy_gradient", "det_policy_gradient"):
        agent["type"] = "dqn" if kind.endswith("value") else "ddpg"
        agent |= {key: x for key, x in optimizer.items() if key in ("optimizer", "learning_rate", "max_gradient_norm")}
        if in_episodes or "subsample" in optimizer:
            keys.note("update", "counts timesteps, and batches are not subsampled, as this agent replays single steps")
        _off_policy(draft, estimation, size, every, start, 1)
        agent["gradient_steps"] = optimizer.get("epochs", 1)
        keys.note("objective", f"is approximated by {agent['type']}, which bootstraps after the horizon")
        if agent["type"] == "dqn":
            agent |= {"double": False, "target_sync_frequency": 1}
            draft.copy(objective, "huber_delta", "huber_loss", default=0)
            for name in (*_BASELINE, "baseline_optimizer"):
                keys.ignore(name, "has no effect. See agent.target_sync_frequency for a target network")
        else:
            _without_targets(draft)
    else:
        raise InputError(f"objective: {kind!r:.80} has no equivalent. Use a policy gradient or a value objective.")
    for name in ("estimate_advantage", *_BOOTSTRAPPING):
        if estimation.take(name) is not None:
            estimation.note(name, "has no effect: any critic both bootstraps and, in a policy gradient, is subtracted")
    keys.ignore("baseline_objective", "has no effect, as a critic's loss is the squared error", "value", "state_value")
    for section in (policy, objective):
        section.ignore_rest("has no equivalent, and is left out")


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
