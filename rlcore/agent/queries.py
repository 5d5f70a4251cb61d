"""The values that `query=` can name."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rlcore.collectors.interactive import InteractiveDriver, Shown
from rlcore.errors import InputError
from rlcore.ops.loops import Metrics
from rlcore.policy.arrays import NUMPY, Arrays
from rlcore.policy.distributions import Bernoulli, Categorical
from rlcore.policy.modules import ForwardPass
from rlcore.training.build import Learner

COUNTERS = "timesteps", "episodes", "updates"
Query = str | Sequence[str] | None


class Queries:
    """Checks an agent's queries before a call changes anything, and answers them afterwards."""

    def __init__(self, learner: Learner, driver: InteractiveDriver) -> None:
        self._learner, self._driver = learner, driver

    @cached_property
    def _of_clock(self) -> list[str]:
        return [*COUNTERS, *self._driver.clock.given]

    @cached_property
    def _of_act(self) -> list[str]:
        return [*estimate_names(self._learner, self._driver.params), *self._of_clock]

    def check_for_act(self, query: Query) -> None:
        read_query(query, self._of_act, "act")

    def check_for_update(self, query: Query, call: str) -> None:
        """Finding the metrics' names takes a trace, which a query for the clock is spared."""
        names = [query] if isinstance(query, str) else query
        if query is not None and not (isinstance(names, list | tuple) and all(n in self._of_clock for n in names)):
            read_query(query, [*self._of_clock, "losses", "metrics", *self._driver.metric_names()], call)

    def after_act(self, query: str | Sequence[str], shown: Shown, actions: Arrays, batched: bool) -> Any:
        found = estimates(self._learner, self._driver.params, *shown, actions)
        return self._answer(query, {name: for_caller(value, batched) for name, value in found.items()})

    def after_update(self, query: Query, metrics: Metrics | None) -> Any:
        """The number of updates, followed by the answer if there is a query."""
        if query is None:
            return int(metrics is not None)
        losses = {name: value for name, value in (metrics or {}).items() if name.startswith("loss/")}
        found = {**metrics, "losses": losses, "metrics": metrics} if metrics else {}
        return int(metrics is not None), self._answer(query, found)

    def _answer(self, query: str | Sequence[str], found: Mapping[str, Any]) -> Any:
        clock = self._driver.clock
        if not isinstance(query, str):
            return [self._answer(name, found) for name in query]
        if query in COUNTERS:
            return getattr(clock.counters, query)
        if query in clock.given:
            return round(clock.value(query)) if query == "horizon" else clock.value(query)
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


def estimates(
    learner: Learner, params: Arrays, frames: Arrays, masks: Arrays, internals: Arrays, actions: Arrays
) -> dict[str, Any]:
    """What the networks make of rows of states, without noise. Values are in the units of the environment's reward.

    A dict holds an array for each state or action.
    """
    algorithm, rows = learner.algorithm, len(next(iter(frames.values())))
    inputs, unit = learner.preprocessing.apply(NUMPY, params, frames), learner.reward_unit(params)
    found: dict[str, Any] = {"inputs": inputs}
    for name, value in algorithm.values(
        ForwardPass(NUMPY, params, (rows,), dict(internals)), inputs, masks, actions
    ).items():
        found[name] = {key: x * unit for key, x in value.items()} if isinstance(value, dict) else value * unit
    policies = algorithm.actor.distributions(ForwardPass(NUMPY, params, (rows,), dict(internals)), inputs, masks)
    if chances := {name: x for name, policy in policies.items() if (x := _probabilities(policy)) is not None}:
        found["probabilities"] = chances
    if all(hasattr(policy, "log_prob") for policy in policies.values()):
        found["log_prob"] = sum(d.log_prob(actions[name]).reshape(rows, -1).sum(1) for name, d in policies.items())
        found["entropy"] = sum(d.entropy().reshape(rows, -1).sum(1) for d in policies.values())
    return found


def _probabilities(policy: Any) -> np.ndarray | None:
    if isinstance(policy, Bernoulli):
        return NUMPY.sigmoid(np.stack([-policy.logit, policy.logit], -1))
    return np.exp(policy.log_probs) if isinstance(policy, Categorical) else None


def estimate_names(learner: Learner, params: Arrays) -> list[str]:
    """The keys of `estimates`, which depend on the algorithm and on its actions."""
    preprocessing, specs = learner.preprocessing, learner.algorithm.interface.actions
    frames, actions = (
        {name: np.zeros((1, *spec.shape), spec.dtype) for name, spec in part.items()}
        for part in (preprocessing.stored | preprocessing.past, specs)
    )
    internals = {name: np.zeros((1, *shape), np.float32) for name, shape in learner.internals.items()}
    return list(estimates(learner, params, frames, {}, internals, actions))


def for_caller(value: Any, batched: bool) -> Any:
    """An estimate without the name of an unnamed state or action, and without its rows unless it is for a batch."""
    if isinstance(value, dict):
        parts = {name: for_caller(part, batched) for name, part in value.items()}
        return next(iter(parts.values())) if list(parts) in (["state"], ["action"]) else parts
    return np.array(value) if batched else value[0].item() if value.ndim == 1 else np.array(value[0])
