"""Tensorforce's `Runner`: the loop of `act`, `execute` and `observe`. Parallel environments step round-robin."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import Progress

from rlcore.errors import InputError
from rlcore.tensorforce.agents import Agent, RecordingAgent
from rlcore.tensorforce.environments import Environment


@dataclass
class _Episode:
    states: Any
    internals: Any
    """None in a training episode, where the agent keeps them itself."""
    total: float = 0.0
    steps: int = 0
    agent_seconds: float = 0.0
    started: float = field(default_factory=time.perf_counter)


class Runner:
    """With `evaluation`, the last of several environments plays deterministic episodes, without learning."""

    def __init__(
        self,
        agent: Any,
        environment: Any = None,
        max_episode_timesteps: int | None = None,
        num_parallel: int | None = None,
        environments: Sequence[Any] | None = None,
        evaluation: bool = False,
        remote: str | None = None,
        blocking: bool = False,
    ) -> None:
        sources = list(environments) if environments else [environment] * (num_parallel or 1)
        self._owns = [isinstance(source, str | Mapping | type) for source in sources]
        if len(sources) > 1 and not environments and not self._owns[0]:
            raise InputError("num_parallel needs an environment's class or name, not one instance.")
        self.environments = [Environment.create(source, max_episode_timesteps, remote=remote) for source in sources]
        self._last_evaluates, learning = evaluation, max(1, len(sources) - evaluation)
        self._owns_agent = not isinstance(agent, Agent | RecordingAgent)
        options = {"parallel_interactions": learning} if learning > 1 else {}
        self.agent = Agent.create(agent, self.environments[0], **options)
        if self.agent.parallel_interactions < learning:
            raise InputError(f"{learning} environments need an agent with parallel_interactions={learning}.")
        self._reset_counters()

    def _reset_counters(self) -> None:
        self.timesteps = self.episodes = self.updates = 0
        self.episode_returns: list[float] = []
        self.episode_timesteps: list[int] = []
        self.episode_seconds: list[float] = []
        self.episode_agent_seconds: list[float] = []
        self.evaluation_returns: list[float] = []
        self.evaluation_timesteps: list[int] = []
        self.episode_rewards, self.evaluation_rewards = self.episode_returns, self.evaluation_returns
        self.best_evaluation_score: float | None = None

    def run(
        self,
        num_episodes: int | None = None,
        num_timesteps: int | None = None,
        num_updates: int | None = None,
        batch_agent_calls: bool = False,
        sync_timesteps: bool = False,
        sync_episodes: bool = False,
        num_sleep_secs: float = 0.001,
        callback: Callable[..., Any] | Sequence[Callable[..., Any]] | None = None,
        callback_episode_frequency: int | None = None,
        callback_timestep_frequency: int | None = None,
        use_tqdm: bool = True,
        mean_horizon: int = 1,
        evaluation: bool = False,
        save_best_agent: str | None = None,
        evaluation_callback: Callable[["Runner"], Any] | None = None,
    ) -> None:
        """Run until any of the three counts is reached, or until a `callback(runner, parallel)` returns False.

        All environments step in this process, so the arguments about batching and synchronising them have no effect.
        """
        limits = {"episodes": num_episodes, "timesteps": num_timesteps, "updates": num_updates}
        limits = {name: limit for name, limit in limits.items() if limit is not None}
        count, callbacks = len(self.environments), [callback] if callable(callback) else list(callback or ())
        evaluates = [evaluation or (self._last_evaluates and index == count - 1) for index in range(count)]
        if all(evaluates) and list(limits) == ["updates"]:
            raise InputError("An evaluation makes no updates, so it needs num_episodes or num_timesteps.")
        self._reset_counters()
        self.agent.reset()
        running: dict[int, _Episode] = {}
        console, unit = Console(stderr=True), next(iter(limits), "episodes")
        with Progress(console=console, disable=not (use_tqdm and console.is_terminal)) as bar:
            task, index, go_on = bar.add_task(unit, total=limits.get(unit)), -1, True
            while go_on and all(getattr(self, name) < (limit or 0) for name, limit in limits.items()):
                index = (index + 1) % count
                if index not in running:
                    internals = self.agent.initial_internals() if evaluates[index] else None
                    running[index] = _Episode(self.environments[index].reset(), internals)
                episode, is_counted = running[index], all(evaluates) or not evaluates[index]
                if ended := self._step(index, episode):
                    del running[index]
                    if is_counted:
                        self._log_episode(episode)
                    if evaluates[index]:
                        self._score(episode, evaluation_callback, save_best_agent)
                    recent = np.mean(self.episode_returns[-mean_horizon:] or [0])
                    bar.update(task, completed=getattr(self, unit), description=f"{unit}, return {recent:.4g}")
                self.timesteps += is_counted
                if callback_timestep_frequency:
                    due = episode.steps % callback_timestep_frequency == 0
                else:
                    due = ended and self.episodes % (callback_episode_frequency or 1) == 0
                if due and is_counted:
                    go_on = all([call(self, index) not in (False,) for call in callbacks])  # noqa: C419 - run all
        self.agent.reset()

    def _step(self, index: int, episode: _Episode) -> bool:
        started = time.perf_counter()
        if episode.internals is None:
            actions = self.agent.act(episode.states, parallel=index)
        else:
            options = {"independent": True, "deterministic": True}
            actions, episode.internals = self.agent.act(episode.states, episode.internals, **options)
        acted = time.perf_counter()
        episode.states, terminal, reward = self.environments[index].execute(actions=actions)
        executed = time.perf_counter()
        if episode.internals is None:
            last = episode.states if terminal == 2 else None
            self.updates += self.agent.observe(reward, terminal, parallel=index, next_states=last)
        episode.total, episode.steps = episode.total + float(reward), episode.steps + 1
        episode.agent_seconds += acted - started + time.perf_counter() - executed
        return bool(terminal)

    def _log_episode(self, episode: _Episode) -> None:
        self.episodes += 1
        self.episode_returns.append(episode.total)
        self.episode_timesteps.append(episode.steps)
        self.episode_seconds.append(time.perf_counter() - episode.started)
        self.episode_agent_seconds.append(episode.agent_seconds)

    def _score(self, episode: _Episode, callback: Callable[["Runner"], Any] | None, directory: str | None) -> None:
        self.evaluation_returns.append(episode.total)
        self.evaluation_timesteps.append(episode.steps)
        score = callback(self) if callback else None
        score = episode.total if score is None else score
        if self.best_evaluation_score is None or score > self.best_evaluation_score:
            self.best_evaluation_score = score
            if directory:
                self.agent.save(directory, "best-model")

    def close(self) -> None:
        """Close the agent and the environments that this runner made."""
        if self._owns_agent:
            self.agent.close()
        for environment, owned in zip(self.environments, self._owns, strict=True):
            if owned:
                environment.close()
