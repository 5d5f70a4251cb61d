"""An agent in the user's own loop: `act`, `observe`, and learning from steps that others took."""

import logging
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from rlcore import seeds
from rlcore.agent import files
from rlcore.agent.queries import Queries, Query
from rlcore.agent.reports import Reporter
from rlcore.agent.settings import SPECS, checked_override, chosen_settings, loop_settings
from rlcore.backend.interrupts import deferred_interrupt
from rlcore.collectors.interactive import InteractiveCollector, PolicyInputs, concat_rows
from rlcore.collectors.slots import Awaiting
from rlcore.config import AgentSettings, Settings, resolve
from rlcore.config.schedules import Ramp
from rlcore.envs import EnvFactory, Source
from rlcore.envs.adapters import plain, read_terminal
from rlcore.envs.arguments import ArgumentReader, interface_for, length, read_reward
from rlcore.envs.folders import locate
from rlcore.envs.inspection import units_of
from rlcore.envs.vector import Observations, row_of
from rlcore.errors import InputError, RlcoreWarning
from rlcore.policy import NUMPY, Arrays, ForwardPass, Interface, NumpyRandom, Policy
from rlcore.policy.policy import Internals, initial_internals_of, read_internals
from rlcore.policy.storage import Folder, reading
from rlcore.progress import GRADIENT_STEPS, Progress
from rlcore.traces import TraceFile
from rlcore.training.core import TrainingCore
from rlcore.training.pretraining import Pretraining, pretrain
from rlcore.training.settings import argument_settings, environment_object, units_to_learn_in

logger = logging.getLogger("rlcore")
Parallel = int | Sequence[int] | np.ndarray


class Agent:
    """Make one with `create` or `load`. A call that raises `InputError` has changed nothing. It is thread-safe."""

    def __init__(self, settings: Settings, interface: Interface, factory: EnvFactory | None = None) -> None:
        self.settings, self.factory = settings, factory
        self._lock, self._masked, self._has_warned = threading.RLock(), set[str](), False
        self._build(interface)
        self._random = NumpyRandom(seeds.generator(settings.training.seed, seeds.Stream.INDEPENDENT_ACTING))
        self.plain_scalars = settings.environment.id == SPECS
        """Whether scalar actions are Python numbers, as for spec dicts, or NumPy scalars, as in Gymnasium."""
        self.updates_itself = True
        """Whether `observe` triggers updates. Otherwise only `update` does."""
        self.notes: dict[str, Any] = {}
        """JSON of your own, which is saved and loaded with the agent."""
        self.traces: tuple[TraceFile, ...] = ()
        """The files that `pretrain` has learned from."""

    def _build(self, interface: Interface) -> None:
        settings, self.interface = self.settings, interface
        self._core = TrainingCore(
            settings,
            interface,
            settings.training.device,
            lambda behavior, writer: InteractiveCollector(behavior, settings, writer),
            interactive=True,
        )
        self._collector, self._reader = self._core.collector, ArgumentReader(interface)
        self._queries, self._reporter = Queries(self._core), Reporter(self._core)

    @classmethod
    def create(
        cls,
        agent: str | Mapping[str, Any] | AgentSettings = "ppo",
        *,
        states: Any = None,
        actions: Any = None,
        environment: Source | Mapping[str, Any] | None = None,
        seed: int | None = None,
        steps: int | None = None,
        device: str | None = None,
        recorder: Folder | Mapping[str, Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        **agent_settings: Any,
    ) -> Self:
        """An agent for spec dicts or Gymnasium spaces, or for an environment's spaces.

        Further keywords are the agent's settings, and `settings` takes any sections of an experiment file. `steps`
        is the budget over which schedules run. It does not end the loop.
        """
        named = argument_settings(environment, agent, steps=steps, seed=seed, device=device, recorder=recorder)
        sources = {"environment": SPECS, "agent": {"type": "ppo"}}, settings or {}, named, {"agent": agent_settings}
        resolved = loop_settings(*sources)
        located = locate(resolved.environment, [Path.cwd()], resolved.agent.code)
        factory = None if located.id == SPECS else EnvFactory(located, environment_object(environment))
        interface = interface_for(states, actions, None if states is not None and environment is None else factory)
        if resolved.agent.type == "auto":
            resolved = loop_settings(*sources, {"agent": chosen_settings(resolve(Settings, *sources), interface)})
        interface = interface.with_units(units_to_learn_in(resolved, partial(units_of, factory, interface)))
        created = cls(resolved.model_copy(update={"environment": located}), interface, factory)
        if demonstrations := resolved.training.demonstrations:
            created.pretrain(**demonstrations.model_dump())
        return created

    @property
    def timesteps(self) -> int:
        """Steps that `observe` and `experience` have been given."""
        return self._core.counters.timesteps

    @property
    def episodes(self) -> int:
        return self._core.counters.episodes

    @property
    def updates(self) -> int:
        return self._core.counters.updates

    @property
    def recent_returns(self) -> tuple[float, ...]:
        """Of the last 100 episodes that went through `act` and `observe`, exploration included."""
        return tuple(self._collector.returns)

    @property
    def device(self) -> str:
        return self._core.device.name

    def initial_internals(self) -> Internals:
        """The recurrent state and the earlier frames with which an episode begins. It is empty if there are none."""
        return initial_internals_of(self._core.behavior.internals, self._core.behavior.preprocessing)

    def act(
        self,
        states: Any,
        *,
        mask: Any = None,
        parallel: Parallel = 0,
        independent: bool = False,
        deterministic: bool | None = None,
        internals: Any = None,
        query: Query = None,
    ) -> Any:
        """The actions, followed by the next `internals` if some were given, and by the values of a `query`.

        With a list as `parallel`, a list of states gets a list of actions, and arrays get arrays. An `independent`
        call is not learned from, needs no `observe`, and is by default `deterministic`.
        """
        with self._lock:
            if query is not None:
                self._queries.check_for_act(query)
            if internals is not None and not independent:
                raise InputError("internals= needs independent=True. Otherwise the agent keeps them itself.")
            batched = type(parallel) is not int and length(parallel) is not None
            indices = self._indices(parallel, batched, independent)
            if batched:
                rows = (self._reader.rows(x, len(indices), what) for what, x in (("states", states), ("mask", mask)))
                observations = [self._read_observation(index, *row) for index, *row in zip(indices, *rows, strict=True)]
            else:
                observations = [self._read_observation(indices[0], states, mask)]
            after = None
            if independent:
                before = self._internals(internals, len(observations), batched)
                is_greedy = deterministic is None or deterministic
                actions, inputs, after = self._act_independently(observations, before, is_greedy)
            else:
                for index in indices:
                    if self._collector.slots[index].awaiting is Awaiting.REWARD:
                        raise InputError(
                            f"act was called twice for parallel={index}. Call observe in between, reset() to give "
                            "the episode up, or act with independent=True."
                        )
                params, hyper = self._core.params, self._core.schedules.on_demand
                actions, inputs = self._collector.act(params, hyper, indices, observations, bool(deterministic))
                self._masked.update(inputs.masks)
            as_list = batched and isinstance(states, list)
            result = [self._for_environment(actions, batched, as_list)]
            if after is not None and batched and isinstance(internals, list):
                result.append([row_of(after, row) for row in range(len(indices))])
            elif after is not None and internals is not None:
                result.append(row_of(after, ... if batched else 0))
            if query is not None:
                result.append(self._queries.after_act(query, inputs, actions, batched))
            return result[0] if len(result) == 1 else tuple(result)

    def _indices(self, parallel: Any, batched: bool, independent: bool = False) -> list[int]:
        indices, count = list(parallel) if batched else [parallel], len(self._collector.slots)
        for index in indices:
            if not isinstance(index, int | np.integer) or not (independent or 0 <= index < count):
                raise InputError(
                    f"parallel must be an index below parallel_interactions, which is {count}, or a list of such "
                    f"indices, not {parallel!r:.80}."
                )
        if batched and (not indices or (len(set(indices)) < len(indices) and not independent)):
            raise InputError(f"A list for parallel needs different indices, and at least one, not {parallel!r:.80}.")
        return indices

    def _read_observation(self, index: int, states: Any, mask: Any, final: bool = False) -> Observations:
        try:
            return self._reader.observations(states, mask, final)
        except InputError as error:
            slots = self._collector.slots
            where = f", step {slots[index].age} of the episode" if 0 <= index < len(slots) else ""
            raise InputError(f"At the agent's step {self.timesteps} (parallel={index}{where}): {error}") from None

    def _internals(self, given: Any, count: int, batched: bool) -> Arrays:
        first = self.initial_internals()
        if given is None and any(not name.startswith("noise/") for name in first):
            warnings.warn(
                "This agent has a memory, and without internals= an independent act takes every step for an "
                "episode's first. Start from agent.initial_internals(), and pass on what act returns.",
                RlcoreWarning,
                stacklevel=3,
            )
        rows = self._reader.rows(given, count, "internals") if batched else [given]
        if not all(row is None or isinstance(row, Mapping) for row in rows):
            raise InputError("internals must be what initial_internals() or an earlier act gave.")
        return concat_rows([row_of(read_internals(row or {}, first, ()), None) for row in rows])

    def _act_independently(
        self, observations: Sequence[Observations], before: Arrays, deterministic: bool
    ) -> tuple[Arrays, PolicyInputs, Arrays]:
        random = self._random if self._core.algorithm.actor.samples or not deterministic else None
        fwd = ForwardPass(NUMPY, self._core.params, (len(observations),), dict(before), random=random)
        states = concat_rows([row.states for row in observations])
        frames = self._core.behavior.preprocessing.frames_from_internals(fwd, states)
        masks = concat_rows([row.masks for row in observations], self.interface.with_default_masks({}))
        actions = self._collector.choose_actions(fwd, frames, masks, self._core.schedules.on_demand)
        return actions, PolicyInputs(frames, masks, before), fwd.internals

    def _for_environment(self, actions: Arrays, batched: bool, as_list: bool) -> Any:
        interface = self.interface
        values = interface.to_environment(NUMPY, actions)
        if batched and not as_list:
            return interface.structure({name: np.array(value) for name, value in values.items()})
        rows = interface.each_action(values)
        rows = list(map(plain, rows)) if self.plain_scalars else rows
        return rows if batched else rows[0]

    def observe(
        self,
        reward: Any = 0.0,
        terminal: Any = 0,
        *,
        next_states: Any = None,
        next_mask: Any = None,
        parallel: Parallel = 0,
        query: Query = None,
    ) -> Any:
        """The outcome of the last `act`. Returns the number of updates that it triggered, and any queried values.

        `terminal` is 0 while the episode goes on, 1 if it terminated, and 2 if it was truncated. A truncated episode
        bootstraps from `next_states`, or without them from the last state that was acted on.
        """
        with self._lock:
            self._queries.check_for_update(query, "observe")
            batched = type(parallel) is not int and length(parallel) is not None
            indices = self._indices(parallel, batched)
            rows: Any = [(reward, terminal, next_states, next_mask)]
            if batched:
                split = partial(self._reader.rows, count=len(indices))
                reward, terminal = ([x] * len(indices) if length(x) is None else x for x in (reward, terminal))
                named = {"reward": reward, "terminal": terminal, "next_states": next_states, "next_mask": next_mask}
                rows = zip(*(split(value, what=what) for what, value in named.items()), strict=True)
            outcomes = [self._read_outcome(index, *row) for index, row in zip(indices, rows, strict=True)]
            for index, step_reward, step_terminal, after in outcomes:
                self._core.count(1, int(step_terminal > 0))
                if episode := self._collector.add_reward(index, step_reward, step_terminal, after):
                    self._reporter.add_episode(*episode)
            metrics = self._learn(forced=False) if self.updates_itself and self._collector.is_ready else None
            self._after_steps()
            return self._queries.after_update(query, metrics)

    def _read_outcome(self, index: int, reward: Any, terminal: Any, next_states: Any, next_mask: Any) -> tuple:
        if self._collector.slots[index].awaiting is not Awaiting.REWARD:
            raise InputError(f"observe must follow an act for parallel={index} that is not independent.")
        terminal, after = read_terminal(terminal), None
        if next_states is not None:
            after = self._read_observation(index, next_states, next_mask, final=terminal > 0)
        try:
            return index, read_reward(reward), terminal, after
        except InputError as error:
            raise InputError(f"At the agent's step {self.timesteps} (parallel={index}): {error}") from None

    def experience(
        self,
        states: Any,
        actions: Any,
        reward: Any,
        terminal: Any = 0,
        *,
        next_states: Any = None,
        mask: Any = None,
        next_mask: Any = None,
        internals: Any = None,
        parallel: int = 0,
    ) -> None:
        """Add steps that were taken elsewhere, for the next update. They continue the episode of the last call.

        With a scalar `terminal` this is one step. Otherwise it is a batch, which may span episodes, and whose
        arguments are lists of steps or arrays by name.
        """
        with self._lock:
            (index,) = self._indices(parallel, batched=False)
            slot = self._collector.slots[index]
            if slot.latest and not slot.demonstrated:
                raise InputError(
                    f"parallel={index} is in the middle of an episode of act and observe. End it, reset() the "
                    "agent, or give the experience to another index."
                )
            steps = self._reader.steps(states, actions, reward, terminal, next_states, mask, next_mask)
            rows: list[Arrays | None] = [None] * len(steps)
            if internals is not None and steps:
                given = self._internals(internals, len(steps), length(terminal) is not None)
                rows = [row_of(given, [row]) for row in range(len(steps))]
            self._masked.update(name for step in steps for name in step.observations.masks)
            core, collector = self._core, self._collector
            for step, row in zip(steps, rows, strict=True):
                collector.add_experience(core.params, core.schedules.on_demand, index, step, row)
                core.count(1, int(step.terminal > 0))
            if core.learner.replay and len(collector.slots[index].steps) >= core.learner.chunk_length:
                with deferred_interrupt():
                    core.store(collector.drain(core.learner.chunk_length))
            self._after_steps()

    def update(self, query: Query = None) -> Any:
        """Learn now, from the replay buffer or from the steps since the last update. Returns as `observe` does."""
        with self._lock:
            self._queries.check_for_update(query, "update")
            return self._queries.after_update(query, self._learn(forced=True) if self._collector.learns else None)

    def _learn(self, forced: bool) -> dict[str, float] | None:
        """The update's metrics, or None if it took no gradient step."""
        core, collector = self._core, self._collector
        with deferred_interrupt():
            if collector.overflows:
                core.store(collector.drain(core.learner.chunk_length))
            self._warn_if_rate_is_zero()
            if not forced:
                metrics = core.train()
            elif batch := collector.flush(core.state):
                metrics = core.update(batch)
            else:
                raise InputError("There is nothing to learn from yet. A step counts once the state after it is known.")
            if not metrics[GRADIENT_STEPS].any():
                return None
            self._reporter.add_update(metrics)
        return {name: float(column[0]) for name, column in metrics.items()}

    def _warn_if_rate_is_zero(self) -> None:
        """The user's loop can run on beyond the budget, over which the learning rate decays."""
        schedules = self._core.schedules
        decays = isinstance(schedules.given.get("learning_rate"), Ramp) and "learning_rate" not in schedules.overrides
        if decays and not self._has_warned and schedules.value("learning_rate") == 0:
            self._has_warned = True
            logger.warning(f"The learning rate has fallen to 0 after {self.timesteps:,} steps.")

    def pretrain(self, folder: Folder, **settings: Any) -> Pretraining:
        """Clone the behaviour in a folder of traces, and fill a replay buffer with them.

        The keywords are `gradient_steps`, `batch_size` and `learning_rate`.
        """
        section = {"demonstrations": {"folder": folder, **settings}}
        checked = resolve(Settings, {"environment": "-", "training": section}).training.demonstrations
        assert checked is not None
        with self._lock, deferred_interrupt():
            if self._core.learner.replay and any(slot.latest for slot in self._collector.slots):
                raise InputError(
                    "Traces cannot enter the replay buffer in the middle of an episode. End it, or reset()."
                )
            done = pretrain(self._core, checked)
            self.traces += done.files
            return done

    def override(self, name: str, value: float | None) -> None:
        """Fix a schedule, or any setting that could be one, at `value`. None undoes that."""
        with self._lock:
            overrides = self._core.schedules.overrides
            if value is None and name in self._core.schedules.given:
                overrides.pop(name, None)
            else:
                overrides[name] = checked_override(self.settings.agent, name, value)

    def reset(self, parallel: Parallel | None = None) -> None:
        """Abandon the running episodes, by default all. Steps that have a reward are kept, as truncated episodes."""
        with self._lock:
            given = range(len(self._collector.slots)) if parallel is None else parallel
            for index in self._indices(given, length(given) is not None):
                self._collector.truncate(index)

    def watch(self, on_progress: Callable[[Progress], object] | None, every: int = 1000) -> None:
        """Call `on_progress` whenever the steps pass a multiple of `every`. None ends that, after a last report."""
        with self._lock:
            self._reporter.watch(on_progress, every)

    def _after_steps(self) -> None:
        self._core.write_traces()
        self._reporter.report_if_due()

    def policy(self) -> Policy:
        """The policy with the present weights. It asks for the masks that this agent has been given."""
        with self._lock:
            masks = {
                name: replace(source, optional=False)
                for name, source in self.interface.masks.items()
                if name in self._masked or not source.optional
            }
            actor = self._core.algorithm.actor
            policy = Policy(replace(self.interface, masks=masks), actor, self._core.arrays(actor.shapes))
            return policy.sampling() if self.settings.evaluation.sample else policy

    def save_learned(self, folder: Folder) -> None:
        """Write the weights, optimiser moments and normalisers, for a warm start."""
        with self._lock:
            self._core.save_warm_start(folder, self._core.learned())

    def warm_start(self, folder: Folder) -> None:
        """Begin from what `save_learned` or `Trainer.save_best` wrote."""
        with self._lock:
            learned, interface = self._core.load_warm_start(folder)
            if interface.to_json() != self.interface.to_json():
                self._build(interface)
            self._core.warm_start(learned)

    def save(self, folder: Folder) -> None:
        """Write all state, that of running episodes too. If that is interrupted, the earlier content stays whole."""
        with self._lock:
            core, collector = self._core, self._collector
            counters = files.SavedCounters(
                **asdict(core.counters), fresh=collector.new_steps, overrides=core.schedules.overrides
            )
            generators = [random.generator.bit_generator.state for random in (collector.random, self._random)]
            switches = self.plain_scalars, self.updates_itself
            metadata = files.Metadata(counters, generators, sorted(self._masked), self.traces, *switches, self.notes)
            files.save(folder, files.SavedAgent(self.settings, self.interface, metadata, core.snapshot()))

    @classmethod
    def load(
        cls,
        folder: Folder,
        environment: Source | None = None,
        *,
        device: str | None = None,
        recorder: Folder | Mapping[str, Any] | None = None,
        trust: bool = False,
    ) -> Self:
        """Go on exactly where `save` was called. An `environment` is checked against the saved specs.

        A folder may come from anywhere, so code and a recorder that only it names need `trust=True`.
        """
        saved, factory = files.load(folder, environment, device, recorder, trust)
        agent = cls(saved.settings, saved.interface, factory)
        core, collector, metadata = agent._core, agent._collector, saved.metadata
        core.restore(folder, saved.snapshot, metadata.counters)
        with reading(folder):
            for random, state in zip((collector.random, agent._random), metadata.generators, strict=True):
                random.generator.bit_generator.state = state
            for name, value in metadata.counters.overrides.items():
                core.schedules.overrides[name] = checked_override(saved.settings.agent, name, value)
        collector.new_steps = metadata.counters.fresh
        agent._masked, agent.traces, agent.notes = set(metadata.masked), metadata.traces, metadata.notes
        agent.plain_scalars, agent.updates_itself = metadata.plain_scalars, metadata.updates_itself
        return agent

    def close(self) -> None:
        """Write the ended episodes that a recorder has not written yet."""
        with self._lock:
            self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
