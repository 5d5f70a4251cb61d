"""The values that `query=` can name."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rlcore.collectors.interactive import InteractiveCollector, PolicyInputs
from rlcore.envs.vector import row_of
from rlcore.errors import InputError
from rlcore.policy import NUMPY, Arrays, ForwardPass
from rlcore.policy.distributions import Bernoulli, Categorical
from rlcore.training.core import TrainingCore

COUNTERS = "timesteps", "episodes", "updates"
Query = str | Sequence[str] | None


class Queries:
    """Checks an agent's queries before a call changes anything, and answers them afterwards."""

    def __init__(self, core: TrainingCore[InteractiveCollector]) -> None:
        self._core, self._always_known = core, [*COUNTERS, *core.schedules.given]

    @cached_property
    def _of_act(self) -> list[str]:
        """Which estimates there are depends on the algorithm and the actions, so they are computed once on zeros."""
        batch = self._core.collector.empty_batch()
        frames, internals, actions = (row_of(x, (0, [0])) for x in (batch.states, batch.internals, batch.actions))
        return [*estimates(self._core, PolicyInputs(frames, {}, internals), actions), *self._always_known]

    def check_for_act(self, query: Query) -> None:
        read_query(query, self._of_act, "act")

    def check_for_update(self, query: Query, call: str) -> None:
        """The metrics' names are known only after tracing the update, so that is skipped if none is asked for."""
        names = [query] if isinstance(query, str) else query
        if query is not None and not (isinstance(names, list | tuple) and all(n in self._always_known for n in names)):
            collector = self._core.collector
            metrics = self._core.metric_names(collector.empty_batch()) if collector.learns else []
            read_query(query, [*self._always_known, "losses", "metrics", *metrics], call)

    def after_act(self, query: str | Sequence[str], inputs: PolicyInputs, actions: Arrays, batched: bool) -> Any:
        found = estimates(self._core, inputs, actions)
        return self._answer(query, {name: for_caller(value, batched) for name, value in found.items()})

    def after_update(self, query: Query, metrics: dict[str, float] | None) -> Any:
        """The number of updates, followed by the answer if there is a query."""
        if query is None:
            return int(metrics is not None)
        losses = {name: value for name, value in (metrics or {}).items() if name.startswith("loss/")}
        found = {**metrics, "losses": losses, "metrics": metrics} if metrics else {}
        return int(metrics is not None), self._answer(query, found)

    def _answer(self, query: str | Sequence[str], found: Mapping[str, Any]) -> Any:
        schedules = self._core.schedules
        if not isinstance(query, str):
            return [self._answer(name, found) for name in query]
        if query in COUNTERS:
            return getattr(self._core.counters, query)
        if query in schedules.given:
            value = schedules.value(query)
            value = value.item() if isinstance(value, np.ndarray | np.generic) else value
            return round(value) if query == "horizon" else value
        return found.get(query)


def read_query(query: Any, known: Collection[str], call: str) -> Sequence[str]:
    """The names in a query, which is one name or a list of them."""
    names = [query] if isinstance(query, str) else query
    if not isinstance(names, list | tuple):
        raise InputError(f"query must be a name or a list of names, not {query!r:.80}.")
    for name in names:
        if name not in known:
            near = difflib.get_close_matches(str(name), known, 1)
            guess = f" Did you mean {near[0]!r}?" if near else ""
            raise InputError(f"{call} of this agent has no {name!r} to query.{guess} It has {', '.join(known)}.")
    return names


def estimates(core: TrainingCore, acted_on: PolicyInputs, actions: Arrays) -> dict[str, Any]:
    """The networks' outputs, without noise. Values are in the units of the environment's reward.

    A dict holds an array for each state or action.
    """
    (frames, masks, internals), algorithm, params = acted_on, core.algorithm, core.params
    inputs, unit = core.behavior.preprocessing.apply(NUMPY, params, frames), core.learner.reward_scale(params)
    rows = len(next(iter(frames.values())))
    found: dict[str, Any] = {"inputs": inputs}
    values = algorithm.values(ForwardPass(NUMPY, params, (rows,), dict(internals)), inputs, masks, actions)
    for name, value in values.items():
        found[name] = {key: x * unit for key, x in value.items()} if isinstance(value, dict) else value * unit
    policies = algorithm.actor.distributions(ForwardPass(NUMPY, params, (rows,), dict(internals)), inputs, masks)
    if probabilities := {name: x for name, policy in policies.items() if (x := _probabilities(policy)) is not None}:
        found["probabilities"] = probabilities
    if all(hasattr(policy, "log_prob") for policy in policies.values()):
        found["log_prob"] = sum(d.log_prob(actions[name]).reshape(rows, -1).sum(1) for name, d in policies.items())
        found["entropy"] = sum(d.entropy().reshape(rows, -1).sum(1) for d in policies.values())
    return found


def _probabilities(policy: Any) -> np.ndarray | None:
    if isinstance(policy, Bernoulli):
        return NUMPY.sigmoid(np.stack([-policy.logit, policy.logit], -1))
    return np.exp(policy.log_probs) if isinstance(policy, Categorical) else None


def for_caller(value: Any, batched: bool) -> Any:
    """Unwraps a single unnamed state or action, and drops the batch axis unless the call was batched."""
    if isinstance(value, dict):
        parts = {name: for_caller(part, batched) for name, part in value.items()}
        return next(iter(parts.values())) if list(parts) in (["state"], ["action"]) else parts
    return np.array(value) if batched else value[0].item() if value.ndim == 1 else np.array(value[0])
