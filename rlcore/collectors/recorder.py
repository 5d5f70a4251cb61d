"""Records episodes as traces. This needs no TensorFlow."""

import secrets
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from rlcore import traces
from rlcore.config import Settings, resolve
from rlcore.config.run import RecorderSettings
from rlcore.envs import Source, factory_for
from rlcore.envs.arguments import Reader, interface_for
from rlcore.envs.vector import Columns, Observations, StepResult, VectorEnv
from rlcore.errors import InputError, TrainingError
from rlcore.policy.arrays import NUMPY, Arrays, prefixed, under
from rlcore.policy.interface import Interface
from rlcore.policy.storage import Folder

if TYPE_CHECKING:
    from rlcore.memory.batch import Batch


def recorder_settings(given: Any) -> RecorderSettings | None:
    """From a folder, or from a mapping with `folder` and further keys."""
    return resolve(Settings, {"environment": "-", "training": {"recorder": given}}).training.recorder


def row_of(columns: Arrays, row: Any) -> Columns:
    return {name: value[row] for name, value in columns.items()}


class TraceWriter:
    """Gathers the steps of episodes that run side by side. Its files are `trace-<token>-<first episode>.npz`."""

    def __init__(self, interface: Interface, settings: RecorderSettings) -> None:
        self._interface, self._settings, self.folder = (
            interface,
            settings,
            Path(settings.folder).expanduser().absolute(),
        )
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
        except OSError as error:
            raise InputError(f"Cannot record in {self.folder}: {error.strerror}.") from None
        self._token, self._episodes = secrets.randbits(32), 0
        self._running: defaultdict[int, list[Columns]] = defaultdict(list)
        self._ended: list[tuple[list[Columns], Columns]] = []

    def add(
        self, copy: int, seen: Observations, actions: Arrays, reward: float, terminal: int, after: Observations | None
    ) -> None:
        """One step, as arrays of one row. The actions are in the environment's values."""
        scalars: Columns = {"reward": np.array([reward], np.float32), "terminal": np.array([terminal], np.int64)}
        self._running[copy].append({**prefixed(**self._shown(seen), actions=actions), **scalars})
        if terminal:
            self._end(copy, after or seen)

    def _shown(self, seen: Observations) -> dict[str, Arrays]:
        return {"states": self._interface.environment_states(seen.states), "masks": seen.masks}

    def _end(self, copy: int, last: Observations | None) -> None:
        steps = self._running.pop(copy)
        shown = prefixed(**self._shown(last)) if last else steps[-1]
        if not all(np.isfinite(x).all() for row in (*steps, shown) for x in row.values() if x.dtype.kind == "f"):
            return  # training is about to stop over it, and it would spoil the file
        self._episodes += 1
        if self._episodes > self._settings.start:
            self._ended.append((steps, {k: v for k, v in shown.items() if k.startswith(("states/", "masks/"))}))

    def cut(self, copy: int) -> None:
        """End a running episode as cut short."""
        if self._running.get(copy):
            self._running[copy][-1]["terminal"] = np.array([2], np.int64)
            self._end(copy, None)

    @property
    def running(self) -> list[int]:
        return list(self._running)

    def drop(self, copy: int) -> None:
        self._running.pop(copy, None)

    def _joined(self, rows: Sequence[Columns], masks: Sequence[str]) -> Columns:
        allowing = {key: self._interface.actions[key.removeprefix("masks/")].possible[None] for key in masks}
        return {key: np.concatenate([row.get(key, allowing.get(key)) for row in rows]) for key in allowing | rows[0]}

    def write(self, everything: bool = False) -> None:
        """Write the files that are full, or with `everything` all ended episodes. A failure keeps them for later."""
        size = self._settings.episodes_per_file
        while len(self._ended) >= (1 if everything else size):
            first, taken = self._episodes - len(self._ended), self._ended[:size]
            steps, lasts = [step for episode, _ in taken for step in episode], [last for _, last in taken]
            masks = _mask_keys([*steps, *lasts])
            arrays = self._joined(steps, masks) | {f"last_{k}": v for k, v in self._joined(lasts, masks).items()}
            path = self._path(first)
            try:
                traces.write(path, arrays)
            except OSError as error:
                raise TrainingError(f"Cannot write the trace {path}: {error.strerror}.") from None
            del self._ended[:size]
            self._tidy(first, len(taken))

    def _path(self, episode: int | str) -> Path:
        return self.folder / f"trace-{self._token:08x}-{episode:0>9}.npz"

    def _tidy(self, first: int, count: int) -> None:
        """A resumed run repeats episodes, and may end its files at others than it did before."""
        for episode in range(first + 1, first + count):
            self._path(episode).unlink(missing_ok=True)
        if limit := self._settings.max_files:
            own = sorted(
                path for path in self.folder.glob(f"trace-{self._token:08x}-*.npz") if path <= self._path(first)
            )
            for path in own[:-limit]:
                path.unlink(missing_ok=True)

    def position(self) -> Columns:
        """For a checkpoint, after writing all ended episodes."""
        self.write(everything=True)
        running = {str(copy): self._joined(rows, _mask_keys(rows)) for copy, rows in self._running.items() if rows}
        return prefixed(**running) | {"counters": np.array([self._token, self._episodes], np.int64)}

    def restore(self, position: Arrays) -> None:
        if position:
            self._token, self._episodes = map(int, position["counters"])
            self._ended.clear()
            for copy in {name.partition("/")[0] for name in position} - {"counters"}:
                steps = under(f"{copy}/", position)
                self._running[int(copy)] = [row_of(steps, [row]) for row in range(len(steps["reward"]))]


def _mask_keys(rows: Sequence[Columns]) -> list[str]:
    return sorted({key for row in rows for key in row if key.startswith("masks/")})


def record_rollout(writer: TraceWriter, interface: Interface, rollout: "Batch") -> None:
    """A rollout in NumPy whose frames are the observations themselves."""
    actions = interface.to_environment(NUMPY, rollout.actions)
    terminal = np.where(rollout.terminated, 1, 2 * rollout.truncated)
    shown = (rollout.states, rollout.masks), (rollout.next_states, rollout.next_masks)
    for time, copy in np.ndindex(terminal.shape):
        at = time, slice(copy, copy + 1)
        seen, after = (
            Observations({n: frames[n][at] for n in interface.states}, row_of(masks, at)) for frames, masks in shown
        )
        if rollout.age[time, copy] == 0:
            writer.drop(copy)
        writer.add(copy, seen, row_of(actions, at), rollout.reward[time, copy], int(terminal[time, copy]), after)


class RecordingVectorEnv:
    """A pool whose steps go to a writer. An episode that is reset before its end is left out."""

    def __init__(self, pool: VectorEnv, writer: TraceWriter) -> None:
        self._pool, self._writer = pool, writer
        self._seen: dict[int, Observations] = {}

    def reset(self, copies: Sequence[int], seeds: Sequence[int]) -> Observations:
        seen = self._pool.reset(copies, seeds)
        for row, copy in enumerate(copies):
            self._writer.drop(copy)
            self._seen[copy] = Observations(*(row_of(part, [row]) for part in seen))
        return seen

    def step(self, copies: Sequence[int], actions: Arrays) -> StepResult:
        outcome = self._pool.step(copies, actions)
        for row, copy in enumerate(copies):
            before, self._seen[copy] = self._seen[copy], Observations(*(row_of(part, [row]) for part in outcome.seen))
            terminal = 1 if outcome.terminated[row] else 2 * int(outcome.truncated[row])
            if not outcome.failed[row]:
                self._writer.add(copy, before, row_of(actions, [row]), outcome.reward[row], terminal, self._seen[copy])
        return outcome

    def errors(self) -> int:
        return self._pool.errors()

    def close(self) -> None:
        self._pool.close()


class Recorder:
    """Records the episodes of any controller. Give the specs, or an environment that has them."""

    def __init__(
        self,
        folder: Folder,
        *,
        states: Any = None,
        actions: Any = None,
        environment: Source | Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        checked = recorder_settings({"folder": folder, **settings})
        assert checked is not None
        self._reader = Reader(interface_for(states, actions, None if environment is None else factory_for(environment)))
        self._writer = TraceWriter(self._reader.interface, checked)

    def record(
        self,
        states: Any,
        actions: Any,
        reward: Any,
        terminal: Any = 0,
        *,
        next_states: Any = None,
        mask: Any = None,
        next_mask: Any = None,
        parallel: int = 0,
    ) -> None:
        """A step or a batch of steps, as for `Agent.experience`."""
        for step in self._reader.steps(states, actions, reward, terminal, next_states, mask, next_mask):
            values = self._reader.interface.to_environment(NUMPY, step.actions)
            self._writer.add(int(parallel), step.seen, values, step.reward, step.terminal, step.after)
        self._writer.write()

    def reset(self) -> None:
        """End the running episodes as cut short."""
        for copy in self._writer.running:
            self._writer.cut(copy)

    def close(self) -> None:
        """Write the episodes that have ended. One that is still running is left out."""
        self._writer.write(everything=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
