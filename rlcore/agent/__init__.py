"""An agent in the user's own loop: `act`, `observe`, and learning from steps that others took."""

import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from rlcore import seeds
from rlcore.agent import files
from rlcore.agent.queries import Queries, Query
from rlcore.agent.reports import Reporter
from rlcore.agent.settings import SPECS, checked_override, loop_settings
from rlcore.backend.devices import choose_device
from rlcore.backend.interrupts import deferred_interrupt
from rlcore.collectors.engine import Engine
from rlcore.collectors.interactive import InteractiveDriver, Shown, joined
from rlcore.collectors.lanes import Phase
from rlcore.collectors.recorder import TraceWriter, row_of
from rlcore.config import AgentSettings, Settings, resolve
from rlcore.envs import EnvFactory, Source
from rlcore.envs.arguments import Reader, interface_for, length, read_reward
from rlcore.envs.folders import locate
from rlcore.envs.foreign import plain, read_terminal
from rlcore.envs.inspection import units_of
from rlcore.envs.loading import source_name
from rlcore.envs.vector import Observations
from rlcore.errors import InputError, RlcoreWarning
from rlcore.policy import Policy
from rlcore.policy.arrays import NUMPY, Arrays, NumpyRandom
from rlcore.policy.interface import Interface
from rlcore.policy.modules import ForwardPass
from rlcore.policy.policy import Internals, first_internals, read_internals
from rlcore.policy.storage import Folder, reading, select
from rlcore.progress import Progress
from rlcore.traces import TraceFile
from rlcore.training import checkpoint
from rlcore.training.pretraining import Pretraining, pretrain
from rlcore.training.settings import units_to_learn_in

Parallel = int | Sequence[int] | np.ndarray


class Agent:
    """Make one with `create` or `load`. A call that raises `InputError` has changed nothing. Threads take turns."""

    def __init__(self, settings: Settings, interface: Interface, factory: EnvFactory | None = None) -> None:
        self.settings, self.factory = settings, factory
        self._lock, self._masked = threading.RLock(), set[str]()
        self._assemble(interface)
        self._random = NumpyRandom(seeds.generator(settings.training.seed, seeds.Stream.INDEPENDENT_ACTING))
        self.plain_scalars = settings.environment.id == SPECS
        """Whether scalar actions are Python's own, as for specs, or NumPy's, as Gymnasium has them."""
        self.updates_itself = True
        """Whether `observe` sets off updates. Otherwise only `update` does."""
        self.notes: dict[str, Any] = {}
        """JSON of your own, which is saved and loaded with the agent."""
        self.traces: tuple[TraceFile, ...] = ()
        """The files that `pretrain` has learned from."""

    def _assemble(self, interface: Interface) -> None:
        settings, self.interface = self.settings, interface
        self._engine = Engine(settings, interface, choose_device(settings.training.device), out_of_step=True)
        writer = TraceWriter(interface, settings.training.recorder) if settings.training.recorder else None
        self._driver, self._reader = InteractiveDriver(self._engine, settings, writer), Reader(interface)
        self._queries = Queries(self._engine.learner, self._driver)
        self._reporter = Reporter(self._engine, self._driver, settings.training.steps)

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
        training = {"steps": steps, "seed": seed, "device": device, "recorder": recorder}
        named: dict[str, Any] = {
            "agent": agent.model_dump() if isinstance(agent, AgentSettings) else agent,
            "training": {key: value for key, value in training.items() if value is not None},
        }
        if environment is not None:
            named["environment"] = environment if isinstance(environment, Mapping) else source_name(environment)
        resolved = loop_settings({"environment": SPECS}, settings or {}, named, {"agent": agent_settings})
        located = locate(resolved.environment, [Path.cwd()], resolved.agent.code)
        given = None if isinstance(environment, str | Mapping) else environment
        factory = None if located.id == SPECS else EnvFactory(located, given)
        interface = interface_for(states, actions, None if states is not None and environment is None else factory)
        interface = interface.with_units(units_to_learn_in(resolved, partial(units_of, factory, interface)))
        created = cls(resolved.model_copy(update={"environment": located}), interface, factory)
        if demonstrations := resolved.training.demonstrations:
            created.pretrain(**demonstrations.model_dump())
        return created

    @property
    def timesteps(self) -> int:
        """Steps that `observe` and `experience` have been given."""
        return self._driver.clock.counters.timesteps

    @property
    def episodes(self) -> int:
        return self._driver.clock.counters.episodes

    @property
    def updates(self) -> int:
        return self._driver.clock.counters.updates

    @property
    def recent_returns(self) -> tuple[float, ...]:
        """Of the last 100 episodes that went through `act` and `observe`, exploration included."""
        return tuple(self._driver.returns)

    @property
    def device(self) -> str:
        return self._engine.device.name

    def initial_internals(self) -> Internals:
        """The recurrent state and the earlier frames with which an episode begins. It is empty if there are none."""
        return first_internals(self._engine.learner.internals, self._engine.learner.preprocessing)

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
                seen = [self._seen(index, *row) for index, *row in zip(indices, *rows, strict=True)]
            else:
                seen = [self._seen(indices[0], states, mask)]
            after = None
            if independent:
                before = self._internals(internals, len(seen), batched)
                actions, shown, after = self._act_apart(seen, before, deterministic is None or deterministic)
            else:
                for index in indices:
                    if self._driver.lanes[index].phase is Phase.REWARD:
                        raise InputError(
                            f"act was called twice for parallel={index}. Call observe in between, reset() to give "
                            "the episode up, or act with independent=True."
                        )
                actions, shown = self._driver.act(indices, seen, bool(deterministic))
                self._masked.update(shown[1])
            as_list = batched and isinstance(states, list)
            result = [self._for_environment(actions, batched, as_list)]
            if after is not None and internals is not None:
                listed = batched and isinstance(internals, list)
                result.append(
                    [row_of(after, i) for i in range(len(seen))] if listed else row_of(after, ... if batched else 0)
                )
            if query is not None:
                result.append(self._queries.after_act(query, shown, actions, batched))
            return result[0] if len(result) == 1 else tuple(result)

    def _indices(self, parallel: Any, batched: bool, independent: bool = False) -> list[int]:
        indices, count = list(parallel) if batched else [parallel], len(self._driver.lanes)
        for index in indices:
            if not isinstance(index, int | np.integer) or not (independent or 0 <= index < count):
                raise InputError(
                    f"parallel must be an index below parallel_interactions, which is {count}, or a list of such "
                    f"indices, not {parallel!r:.80}."
                )
        if batched and (not indices or (len(set(indices)) < len(indices) and not independent)):
            raise InputError(f"A list for parallel needs different indices, and at least one, not {parallel!r:.80}.")
        return indices

    def _seen(self, index: int, states: Any, mask: Any, final: bool = False) -> Observations:
        try:
            return self._reader.seen(states, mask, final)
        except InputError as error:
            lanes = self._driver.lanes
            where = f", step {lanes[index].age} of the episode" if 0 <= index < len(lanes) else ""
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
        return joined([row_of(read_internals(row or {}, first, ()), None) for row in rows])

    def _act_apart(
        self, seen: Sequence[Observations], before: Arrays, deterministic: bool
    ) -> tuple[Arrays, Shown, Arrays]:
        random = self._random if self._engine.learner.algorithm.actor.samples or not deterministic else None
        p = ForwardPass(NUMPY, self._driver.params, (len(seen),), dict(before), random=random)
        frames = self._engine.learner.preprocessing.recall(p, joined([row.states for row in seen]))
        masks = joined([row.masks for row in seen], self.interface.completed({}))
        return self._driver.actions(p, frames, masks), (frames, masks, before), p.internals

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
        """The outcome of the last `act`. Returns the number of updates that it set off, and any queried values.

        `terminal` is 0 to go on, 1 for an episode that ended, and 2 for one that was cut short. Its value is then
        bootstrapped from `next_states`, or without them from the last state that was acted on.
        """
        with self._lock:
            self._queries.check_for_update(query, "observe")
            batched = type(parallel) is not int and length(parallel) is not None
            indices, driver = self._indices(parallel, batched), self._driver
            rows: Any = [(reward, terminal, next_states, next_mask)]
            if batched:
                split = partial(self._reader.rows, count=len(indices))
                numbers = ([x] * len(indices) if length(x) is None else x for x in (reward, terminal))
                named = zip(
                    (*numbers, next_states, next_mask), ("reward", "terminal", "next_states", "next_mask"), strict=True
                )
                rows = zip(*(split(value, what=what) for value, what in named), strict=True)
            outcomes = [self._outcome(index, *row) for index, row in zip(indices, rows, strict=True)]
            for outcome in outcomes:
                driver.conclude(*outcome)
            metrics = driver.update() if self.updates_itself and driver.update_is_due else None
            self._settle()
            return self._queries.after_update(query, metrics)

    def _outcome(self, index: int, reward: Any, terminal: Any, next_states: Any, next_mask: Any) -> tuple:
        if self._driver.lanes[index].phase is not Phase.REWARD:
            raise InputError(f"observe must follow an act for parallel={index} that is not independent.")
        terminal = read_terminal(terminal)
        after = None if next_states is None else self._seen(index, next_states, next_mask, final=terminal > 0)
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
        """Keep steps that were taken elsewhere, for the next update. They go on from the last call's.

        With a scalar `terminal` this is one step. Otherwise it is a batch, which may span episodes, and whose
        arguments are lists of steps or arrays by name.
        """
        with self._lock:
            (index,) = self._indices(parallel, batched=False)
            lane = self._driver.lanes[index]
            if lane.latest and not lane.demonstrated:
                raise InputError(
                    f"parallel={index} is in the middle of an episode of act and observe. End it, reset() the "
                    "agent, or give the experience to another index."
                )
            steps = self._reader.steps(states, actions, reward, terminal, next_states, mask, next_mask)
            rows: list[Arrays | None] = [None] * len(steps)
            if internals is not None and steps:
                given = self._internals(internals, len(steps), length(terminal) is not None)
                rows = [row_of(given, [row]) for row in range(len(steps))]
            self._masked.update(name for step in steps for name in step.seen.masks)
            self._driver.experience(index, steps, rows)
            self._settle()

    def update(self, query: Query = None) -> Any:
        """Learn now, from the replay memory or from the steps since the last update. Returns as `observe` does."""
        with self._lock:
            self._queries.check_for_update(query, "update")
            return self._queries.after_update(query, self._driver.update(forced=True))

    def pretrain(self, folder: Folder, **settings: Any) -> Pretraining:
        """Clone the behaviour in a folder of traces, and fill a replay memory with them.

        The keywords are `gradient_steps`, `batch_size` and `learning_rate`.
        """
        section = {"demonstrations": {"folder": folder, **settings}}
        checked = resolve(Settings, {"environment": "-", "training": section}).training.demonstrations
        assert checked is not None
        with self._lock, deferred_interrupt():
            replays, clock = self._engine.learner.replay is not None, self._driver.clock
            if replays and any(lane.latest for lane in self._driver.lanes):
                raise InputError(
                    "Traces cannot enter the replay memory in the middle of an episode. End it, or reset()."
                )
            done = pretrain(self._engine, checked, clock.now(), self.settings.training.seed)
            clock.counters.demonstrated += done.steps * replays
            self.traces += done.files
            self._driver.refresh()
            return done

    def override(self, name: str, value: float | None) -> None:
        """Hold a schedule, or any setting that could be one, at `value`. None lets it follow its course again."""
        with self._lock:
            overrides = self._driver.clock.counters.overrides
            if value is None and name in self._driver.clock.given:
                overrides.pop(name, None)
            else:
                overrides[name] = checked_override(self.settings.agent, name, value)

    def reset(self, parallel: Parallel | None = None) -> None:
        """Give up the running episodes, by default all. Their rewarded steps are kept, as cut short."""
        with self._lock:
            given = range(len(self._driver.lanes)) if parallel is None else parallel
            for index in self._indices(given, length(given) is not None):
                self._driver.cut(index)

    def watch(self, on_progress: Callable[[Progress], object] | None, every: int = 1000) -> None:
        """Call `on_progress` whenever the steps pass a multiple of `every`. None ends that, after a last report."""
        with self._lock:
            self._reporter.watch(on_progress, every)

    def _settle(self) -> None:
        if self._driver.writer:
            self._driver.writer.write()
        self._reporter.report_if_due()

    def policy(self) -> Policy:
        """The policy with the present weights. It asks for the masks that this agent has been given."""
        with self._lock:
            masks = {
                name: replace(source, optional=False)
                for name, source in self.interface.masks.items()
                if name in self._masked or not source.optional
            }
            actor = self._engine.learner.algorithm.actor
            policy = Policy(replace(self.interface, masks=masks), actor, self._engine.arrays(actor.shapes))
            return policy.sampling() if self.settings.evaluation.sample else policy

    def save_learned(self, folder: Folder) -> None:
        """Write the weights, optimiser moments and normalisers, for a warm start."""
        with self._lock:
            engine = self._engine
            checkpoint.save_learned(folder, self.interface, engine.design(), engine.arrays(engine.learned))

    def warm_start(self, folder: Folder) -> None:
        """Begin from what `save_learned` or `Trainer.save_best` wrote."""
        with self._lock:
            if self.timesteps:
                raise InputError("A warm start must come before the first step.")
            learned = checkpoint.load_learned(folder, self.interface, self._engine.design())
            if (units := checkpoint.learned_units(folder, self.interface)) != self.interface.units:
                self._assemble(self.interface.with_units(units))
            self._engine.assign(select(learned, self._engine.learned, folder))
            self._driver.refresh()

    def save(self, folder: Folder) -> None:
        """Write all state, that of running episodes too. If that is interrupted, the earlier content stays whole."""
        with self._lock:
            engine, driver = self._engine, self._driver
            generators = [random.generator.bit_generator.state for random in (driver.random, self._random)]
            switches = self.plain_scalars, self.updates_itself
            standing = files.Standing(
                driver.clock.counters, generators, sorted(self._masked), self.traces, *switches, self.notes
            )
            parts = engine.arrays(engine.state), driver.position(), engine.memory_content()
            files.save(folder, files.Saved(self.settings, self.interface, standing, *parts))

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
        engine, driver, standing = agent._engine, agent._driver, saved.standing
        with reading(folder):
            engine.assign(select(saved.state, {n: tuple(v.shape) for n, v in engine.state.items()}, folder))
            engine.fill_memory(saved.memory)
            driver.restore(saved.position)
            for random, state in zip((driver.random, agent._random), standing.generators, strict=True):
                random.generator.bit_generator.state = state
            for name, value in standing.counters.overrides.items():
                checked_override(saved.settings.agent, name, value)
        driver.clock.counters, agent._masked, agent.traces = standing.counters, set(standing.masked), standing.traces
        agent.plain_scalars, agent.updates_itself = standing.plain_scalars, standing.updates_itself
        agent.notes = standing.notes
        return agent

    def close(self) -> None:
        """Write what a recorder still holds of ended episodes."""
        with self._lock:
            if self._driver.writer:
                self._driver.writer.write(everything=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
