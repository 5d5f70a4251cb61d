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
from rlcore.envs.arguments import ArgumentReader, interface_for
from rlcore.envs.vector import Columns, Observations, StepResult, VectorEnv, VectorEnvWrapper, row_of
from rlcore.errors import InputError, TrainingError
from rlcore.policy import Folder, Interface
from rlcore.policy.arrays import NUMPY, Arrays, prefixed, under

if TYPE_CHECKING:
    from rlcore.memory.batch import Batch


class TraceWriter:
    """Collects the episodes of several env slots, and writes them to files `trace-<token>-<first episode>.npz`."""

    def __init__(self, interface: Interface, settings: RecorderSettings) -> None:
        self._interface, self._settings = interface, settings
        self.folder = Path(settings.folder).expanduser().absolute()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
        except OSError as error:
            raise InputError(f"Cannot record in {self.folder}: {error.strerror}.") from None
        self._token, self._episodes = secrets.randbits(32), 0
        self._running: defaultdict[int, list[Columns]] = defaultdict(list)
        self._ended: list[tuple[list[Columns], Columns]] = []

    def add(
        self, slot: int, before: Observations, actions: Arrays, reward: float, terminal: int, after: Observations | None
    ) -> None:
        """Add one transition, as arrays of one row. The actions are in the environment's units."""
        scalars: Columns = {"reward": np.array([reward], np.float32), "terminal": np.array([terminal], np.int64)}
        self._running[slot].append(self._observation_arrays(before) | prefixed(actions=actions) | scalars)
        if terminal:
            self._end(slot, after or before)

    def _observation_arrays(self, observations: Observations) -> Columns:
        return prefixed(states=self._interface.environment_states(observations.states), masks=observations.masks)

    def _end(self, slot: int, last: Observations | None) -> None:
        steps = self._running.pop(slot)
        arrays = self._observation_arrays(last) if last else steps[-1]
        if not all(np.isfinite(x).all() for row in (*steps, arrays) for x in row.values() if x.dtype.kind == "f"):
            return  # A NaN or infinity would make the whole file unusable. Training reports it as an error.
        self._episodes += 1
        if self._episodes > self._settings.start:
            self._ended.append((steps, {k: v for k, v in arrays.items() if k.startswith(("states/", "masks/"))}))

    def cut(self, slot: int) -> None:
        """End the slot's running episode as truncated."""
        if self._running.get(slot):
            self._running[slot][-1]["terminal"] = np.array([2], np.int64)
            self._end(slot, None)

    def cut_all(self) -> None:
        for slot in list(self._running):
            self.cut(slot)

    def drop(self, slot: int) -> None:
        self._running.pop(slot, None)

    def _concat(self, rows: Sequence[Columns], masks: Sequence[str]) -> Columns:
        """Join rows into arrays. A row that lacks one of `masks` gets a mask that allows every action."""
        allow_all = {key: self._interface.actions[key.removeprefix("masks/")].possible[None] for key in masks}
        return {key: np.concatenate([row.get(key, allow_all.get(key)) for row in rows]) for key in allow_all | rows[0]}

    def write(self, everything: bool = False) -> None:
        """Write each full file, or with `everything` all ended episodes. If writing fails, they are kept for later."""
        size = self._settings.episodes_per_file
        while len(self._ended) >= (1 if everything else size):
            first, taken = self._episodes - len(self._ended), self._ended[:size]
            steps, finals = [step for episode, _ in taken for step in episode], [last for _, last in taken]
            masks = _mask_keys([*steps, *finals])
            arrays = self._concat(steps, masks) | {f"last_{k}": v for k, v in self._concat(finals, masks).items()}
            path = self._path(first)
            try:
                traces.write(path, arrays)
            except OSError as error:
                raise TrainingError(f"Cannot write the trace {path}: {error.strerror}.") from None
            del self._ended[:size]
            self._delete_old_files(first, len(taken))

    def _path(self, episode: int) -> Path:
        return self.folder / f"trace-{self._token:08x}-{episode:0>9}.npz"

    def _delete_old_files(self, first: int, count: int) -> None:
        """Delete files beyond `max_files`, and those from before a resume whose episodes were just written again."""
        for episode in range(first + 1, first + count):
            self._path(episode).unlink(missing_ok=True)
        if limit := self._settings.max_files:
            own = self.folder.glob(f"trace-{self._token:08x}-*.npz")
            for path in sorted(path for path in own if path <= self._path(first))[:-limit]:
                path.unlink(missing_ok=True)

    def position(self) -> Columns:
        """Write all ended episodes, and return the running ones and the counters for a checkpoint."""
        self.write(everything=True)
        running = {str(slot): self._concat(rows, _mask_keys(rows)) for slot, rows in self._running.items() if rows}
        return prefixed(**running) | {"counters": np.array([self._token, self._episodes], np.int64)}

    def restore(self, position: Arrays) -> None:
        if position:
            self._token, self._episodes = map(int, position["counters"])
            self._ended.clear()
            for slot in {name.partition("/")[0] for name in position} - {"counters"}:
                steps = under(f"{slot}/", position)
                self._running[int(slot)] = [row_of(steps, [row]) for row in range(len(steps["reward"]))]


def _mask_keys(rows: Sequence[Columns]) -> list[str]:
    return sorted({key for row in rows for key in row if key.startswith("masks/")})


def record_rollout(writer: TraceWriter, interface: Interface, rollout: "Batch") -> None:
    """Record a rollout of NumPy arrays. Its states must be raw observations, not resized frames."""
    actions = interface.to_environment(NUMPY, rollout.actions)
    terminal = np.where(rollout.terminated, 1, 2 * rollout.truncated)
    sides = (rollout.states, rollout.masks), (rollout.next_states, rollout.next_masks)
    for time, slot in np.ndindex(terminal.shape):
        at = time, slice(slot, slot + 1)
        before, after = (
            Observations({n: frames[n][at] for n in interface.states}, row_of(masks, at)) for frames, masks in sides
        )
        if rollout.age[time, slot] == 0:
            writer.drop(slot)
        reward = float(rollout.reward[time, slot])
        writer.add(slot, before, row_of(actions, at), reward, int(terminal[time, slot]), after)


class RecordingVectorEnv(VectorEnvWrapper):
    """Passes every step to a `TraceWriter`. An episode that is reset before its end is not recorded."""

    def __init__(self, envs: VectorEnv, writer: TraceWriter) -> None:
        super().__init__(envs)
        self._writer = writer
        self._latest: dict[int, Observations] = {}

    def reset(self, slots: Sequence[int], seeds: Sequence[int]) -> Observations:
        observations = self.envs.reset(slots, seeds)
        for row, slot in enumerate(slots):
            self._writer.drop(slot)
            self._latest[slot] = observations.rows([row])
        return observations

    def step(self, slots: Sequence[int], actions: Arrays) -> StepResult:
        result = self.envs.step(slots, actions)
        for row, slot in enumerate(slots):
            before, self._latest[slot] = self._latest[slot], result.observations.rows([row])
            terminal = 1 if result.terminated[row] else 2 * int(result.truncated[row])
            if not result.failed[row]:
                self._writer.add(slot, before, row_of(actions, [row]), result.reward[row], terminal, self._latest[slot])
        return result


class Recorder:
    """Records the episodes of any controller as traces. Pass either `states` and `actions`, or `environment`."""

    def __init__(
        self,
        folder: Folder,
        *,
        states: Any = None,
        actions: Any = None,
        environment: Source | Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        training = {"recorder": {"folder": folder, **settings}}
        checked = resolve(Settings, {"environment": "-", "training": training}).training.recorder
        assert checked is not None
        self._reader = ArgumentReader(
            interface_for(states, actions, None if environment is None else factory_for(environment))
        )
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
        """Record one step or a batch of steps. The arguments are those of `Agent.experience`."""
        for step in self._reader.steps(states, actions, reward, terminal, next_states, mask, next_mask):
            values = self._reader.interface.to_environment(NUMPY, step.actions)
            self._writer.add(int(parallel), step.observations, values, step.reward, step.terminal, step.after)
        self._writer.write()

    def reset(self) -> None:
        """End the running episodes as truncated."""
        self._writer.cut_all()

    def close(self) -> None:
        """Write the episodes that have ended. Episodes that are still running are not recorded."""
        self._writer.write(everything=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
