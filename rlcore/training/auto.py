"""`agent.type: auto`: chooses the agent and its sizes from the spaces and the budget, and never from a timing."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, cast

from rlcore.config import AGENTS, AgentSettings, Settings, merge, resolve
from rlcore.config.agents import AutoSettings
from rlcore.config.auto import REPLAY_AGENTS, candidates
from rlcore.config.sources import require_fitting_source
from rlcore.policy import Interface, Spec, Specs
from rlcore.presets import preset

LARGE_BUDGET, LARGE_TENSOR_BUDGET = 300_000, 150_000
"""Beyond these steps PPO is chosen, whose steps cost far less than a replay agent's. The second is for tensor code."""
_MOST_COPIES, _MOST_ELEMENTS = 32, 2000
_MOST_GRID_ELEMENTS = 512
"""An image of up to this size is a grid of codes more often than a picture. It is read as a vector of numbers."""
_FEW_ACTIONS = 4
_LAG_STEPS = 32
"""With more copies than usual, a rollout is too short to even out their step times. They may run this far ahead."""
_TAKES_THE_SETTINGS = "it takes the given settings"

_DQN: dict[str, Any] = {
    "dueling": True,
    "huber_delta": 0,  # The Huber loss would make light of rare, large losses.
    "exploration_hold": 100,
    "horizon": {"type": "linear", "initial": 5, "final": 1, "fraction": 0.7},
    "network": {"normalization": "layer_norm"},
}


class Choice(NamedTuple):
    agent: AgentSettings
    why: str | None
    """None if the user has named the agent."""


def choose_agent(
    settings: Settings, interface: Interface, is_tensor_code: bool = False, needed: Collection[str] = ()
) -> Choice:
    """The agent that `auto` stands for here. It must also have the `needed` settings, which a search will give it."""
    agent = settings.agent
    if not isinstance(agent, AutoSettings):
        has_preset = settings.preset and preset(agent.type, settings.environment.id)
        why = "it has a preset for this environment" if has_preset else _TAKES_THE_SETTINGS
        return Choice(agent, None if "type" in agent.model_fields_set else why)
    if settings.dataset:
        return Choice(sized_agent(settings, "iql", interface), "it can improve on a log without trying actions")
    kind, why = _by_spaces(settings, interface, is_tensor_code)
    accepting, types = candidates(agent.given), {spec.type for spec in interface.actions.values()}
    accepting = [each for each in accepting if AGENTS[each].model_fields.keys() >= set(needed)] or accepting
    if kind not in accepting:
        kind = next((each for each in accepting if types <= set(AGENTS[each].action_types)), accepting[0])
        why = _TAKES_THE_SETTINGS
    return Choice(sized_agent(settings, kind, interface), why)


def why_chosen(kind: str, why: str) -> str:
    return f"The agent is {kind}, as {why}. agent.type chooses another."


def sized_agent(settings: Settings, kind: str, interface: Interface) -> AgentSettings:
    """`auto`'s settings for this agent type, with those that the user has given on top."""
    assert isinstance(settings.agent, AutoSettings)
    given = settings.agent.given

    def validated(base: dict[str, Any]) -> AgentSettings:
        return resolve(Settings, {"environment": "-", "agent": base | {"type": kind}}, {"agent": given}).agent

    plain = settings.model_copy(update={"agent": validated({})})
    require_fitting_source(plain)
    if kind not in REPLAY_AGENTS:
        return plain.agent
    sizes = _sizes(plain) | (_for_many_actions(plain, interface, given) if kind == "xqc" else {})
    return validated(merge(sizes, _as_vectors(interface.states, given)))


def _by_spaces(settings: Settings, interface: Interface, is_tensor_code: bool) -> tuple[str, str]:
    actions, states, steps = interface.actions.values(), interface.states.values(), settings.training.steps
    network = _network(settings.agent.model_extra or {})
    if steps > (LARGE_TENSOR_BUDGET if is_tensor_code else LARGE_BUDGET):
        return "ppo", f"it is the fastest for a budget of {steps:,} steps"
    if (
        any(_is_grid(x) and x.size > _MOST_GRID_ELEMENTS for x in states)
        or sum(x.size for x in states) > _MOST_ELEMENTS
    ):
        return "ppo", "it is the fastest on large observations"
    if (settings.environment.count or settings.agent.parallel_interactions or 1) > _MOST_COPIES:
        return "ppo", "it is the fastest on many copies"
    if network.get("recurrent") or network.get("keras") is not None:
        return "ppo", "it is the fastest with such a network"
    if all(spec.type == "float" and spec.is_bounded for spec in actions):
        return "xqc", "it needs the fewest steps for bounded float actions"
    if sum(spec.size for spec in actions) > 1 or not all(spec.choices for spec in actions):
        return "ppo", "the actions are mixed, unbounded, or several choices at once"
    if settings.evaluation.sample:
        return "ppo", "the policy must sample its actions"
    return "dqn", "it needs the fewest steps for a choice among actions"


def _is_grid(spec: Spec) -> bool:
    return spec.is_image or (len(spec.shape) == 3 and not spec.num_values)


def _as_vectors(states: Specs, given: Mapping[str, Any]) -> dict[str, Any]:
    """Settings under which small grids get no convolutions, unless the user has said how to read the states."""
    grids = [name for name, spec in states.items() if _is_grid(spec) and spec.size <= _MOST_GRID_ELEMENTS]
    if not grids or "preprocessing" in given or _network(given).keys() & {"layers", "branches", "auto", "keras"}:
        return {}
    steps = {name: ["running_normalization"] for name in grids}
    return {"preprocessing": steps, "network": {"branches": {name: [] for name in grids}}}


def _network(given: Mapping[str, Any]) -> Mapping[str, Any]:
    return network if isinstance(network := given.get("network"), Mapping) else {}


def _falling_exploration(longest: int, budget: int) -> dict[str, Any]:
    return {"type": "linear", "initial": 1, "final": 0, "duration": min(longest, 1 + budget // 2)}


def _for_many_actions(settings: Settings, interface: Interface, given: Mapping[str, Any]) -> dict[str, Any]:
    """Wider critics, and no held exploration. Holding many actions at once throws a walking body over, and the agent
    then learns to move on its back."""
    if sum(spec.size for spec in interface.actions.values()) <= _FEW_ACTIONS:
        return {}
    exploration = _falling_exploration(5000, settings.training.steps)
    critic = {} if given.keys() & {"network", "critic"} else {"critic": {"hidden": [256, 256]}}
    return {"exploration": exploration, "exploration_hold": 1} | critic


def _sizes(settings: Settings) -> dict[str, Any]:
    """A replay agent's settings for this budget, with its default ratio of gradient steps to environment steps."""
    usual, steps = AGENTS[settings.agent.type].model_validate({}), settings.training.steps
    ratio = cast(float, usual.runtime_values()["gradient_steps"]) / usual.default_rollout
    exploration = _falling_exploration(10_000, steps)
    return (_DQN if usual.type == "dqn" else {"exploration": exploration}) | {
        "gradient_steps": max(1, round(ratio * settings.count * settings.rollout_steps)),
        "learning_starts": min(usual.warm_up, steps // 5),
        "policy_lag": _LAG_STEPS // settings.rollout_steps if settings.count > usual.default_count else 0,
        "memory": {"capacity": max(steps, 100_000)},
    }
