"""The settings for the user's own loop, which builds no environments and often has no budget."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

from rlcore.algorithms.custom import with_custom_settings
from rlcore.config import AgentSettings, Settings, changed, merge, resolve
from rlcore.config.schedules import Ramp, extremes
from rlcore.errors import InputError
from rlcore.policy import Interface
from rlcore.training.auto import choose_agent

SPECS = "<specs>"
"""The environment of an agent that was made from specs."""


def loop_settings(*sources: Mapping[str, Any]) -> Settings:
    """`sources` on top of their preset, with `parallel_interactions` as the count.

    Unless `rollout_steps` is given, the total steps between updates are the preset's, however many slots share them.
    """
    given: dict[str, Any] = reduce(merge, map(_sections, sources), {})
    settings = with_custom_settings(resolve(Settings, *sources))
    if settings.dataset:
        raise InputError("An Agent learns from your own loop. To learn from a dataset, use rlcore.Trainer.")
    count = settings.agent.parallel_interactions or given["environment"].get("count") or 1
    agent: dict[str, Any] = {"parallel_interactions": count}
    if not given["agent"].get("rollout_steps"):
        usual = resolve(
            Settings, *sources, {"agent": {"parallel_interactions": None}, "environment": given["environment"]}
        )
        total = usual.count * usual.rollout_steps if usual.agent.rollout_steps else settings.agent.default_rollout
        agent["rollout_steps"] = max(1, total // count)
    if "steps" not in given["training"]:
        for name, value in settings.agent:
            if isinstance(value, Ramp) and not value.duration and not value.final and name not in given["agent"]:
                agent[name] = value.initial  # Without a budget, a default decay to 0 would stop learning.
    return changed(settings, environment={"count": count}, agent=agent)


def chosen_settings(settings: Settings, interface: Interface) -> dict[str, Any]:
    """The `agent` section that `auto` stands for, without the defaults."""
    agent = choose_agent(settings, interface).agent
    return {key: value for key, value in agent.model_dump().items() if key in agent.model_fields_set}


def _sections(source: Mapping[str, Any]) -> dict[str, Any]:
    sections = {name: source.get(name) for name in ("environment", "agent", "training")}
    return {name: value if isinstance(value, Mapping) else {} for name, value in sections.items()}


def checked_override(agent: AgentSettings, name: str, value: Any) -> float:
    """A value that the runtime setting `name` can take in the code that has been compiled for `agent`."""
    runtime = agent.runtime_values()
    if name not in runtime:
        raise InputError(f"There is no setting {name!r} to override. These can be: {', '.join(runtime)}.")
    section, _, key = name.partition(".")
    data = merge(agent.model_dump(exclude={"network"}), {section: {key: value} if key else value})
    try:
        changed_agent = type(agent).model_validate(data)
    except ValueError as error:
        problem = error.errors()[0]["msg"].removeprefix("Value error, ")  # type: ignore[attr-defined]
        raise InputError(f"{name} cannot be {value!r:.80}: {problem}.") from None
    number = changed_agent.runtime_values()[name]
    if not isinstance(number, int | float):
        raise InputError(f"{name} can be overridden with a number only.")
    if name in agent.switches and number and not agent.uses(name):
        raise InputError(f"This agent was built without {name}, as it is always 0. Create it with a value above 0.")
    if name == "horizon" and hasattr(agent, "memory") and round(number) > round(max(extremes(runtime[name]))):
        raise InputError(f"This agent was built for a horizon of at most {round(max(extremes(runtime[name])))}.")
    return number
