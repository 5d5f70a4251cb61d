"""Data sets of whole recorded episodes: traces, and Minari's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rlcore import traces
from rlcore.backend.ram import require_room
from rlcore.config.dataset import MINARI, DatasetSettings
from rlcore.datasets.dataset import Dataset, ages, find_episodes
from rlcore.envs.fingerprint import Fingerprint, of_files
from rlcore.envs.spaces import interface_of
from rlcore.errors import InputError
from rlcore.policy import Interface
from rlcore.policy.interface import MaskSource, follow


def from_traces(loaded: Sequence[traces.Trace], interface: Interface, window: int | None = None) -> Dataset:
    """The row after an episode's last step holds its final observation."""
    ends = [np.flatnonzero(trace.terminal) + 1 for trace in loaded]

    def joined(parts: Sequence[np.ndarray], finals: Sequence[Any] = ()) -> np.ndarray:
        triples = zip(parts, ends, finals or [0] * len(parts), strict=True)
        return np.concatenate([np.insert(*triple, 0) for triple in triples])

    states = {
        name: joined([each.observations.states[name] for each in loaded], [each.last.states[name] for each in loaded])
        for name in interface.states
    }
    masks = {}
    for name in sorted(interface.masks.keys() | {name for trace in loaded for name in trace.observations.masks}):
        possible = interface.actions[name].possible
        default = [np.broadcast_to(possible, (len(each.terminal), *possible.shape)) for each in loaded]
        given = [each.observations.masks.get(name, allowed) for each, allowed in zip(loaded, default, strict=True)]
        masks[name] = joined(given, [each.last.masks.get(name, possible) for each in loaded])
    actions = {name: joined([each.actions[name] for each in loaded]) for name in interface.actions}
    reward, terminal = (joined([getattr(each, key) for each in loaded]) for key in ("reward", "terminal"))
    is_step = ~np.roll(terminal > 0, 1)
    is_first = np.roll(~is_step, 1)
    return Dataset(
        *(interface, states, masks, actions, reward, terminal == 1, np.ones_like(is_step), is_step, ages(is_first)),
        episodes=find_episodes(is_first, np.where(is_step, reward, np.nan), terminal == 1, window),
        fingerprint=Fingerprint({trace.file.path: trace.file.sha256[:16] for trace in loaded}),
        is_complete=is_step,
    )


def _refuse_columns(settings: DatasetSettings) -> None:
    if settings.columns:
        raise InputError(f"{settings.path} holds recorded episodes, which have no columns. Name none in dataset.")


def from_trace_files(files: Sequence[Path], settings: DatasetSettings, environment: Interface | None) -> Dataset:
    _refuse_columns(settings)
    opened = [traces.read(file) for file in files]
    interface = environment or _interface_of_traces([arrays for _, arrays in opened], settings)
    has_finals = [any(key.startswith("last_states/") for key in arrays) for _, arrays in opened]
    loaded = [traces.checked(file, arrays, interface) for file, arrays in opened]
    dataset = replace(from_traces(loaded, interface, settings.episode_steps), fingerprint=of_files(files))
    # Tensorforce's traces lack the observation after an episode that was cut.
    lacks_final = np.repeat(np.logical_not(has_finals), [each.file.steps + each.file.episodes for each in loaded])
    is_lost = lacks_final & np.roll(~dataset.is_step, -1) & ~dataset.terminated
    left_out = {"at the end of an episode, with no next observation": int(is_lost.sum())} if is_lost.any() else {}
    return replace(dataset, is_step=dataset.is_step & ~is_lost, left_out=left_out)


def _interface_of_traces(files: Sequence[Mapping[str, np.ndarray]], settings: DatasetSettings) -> Interface:
    """A trace holds no spaces, so they are what its values show, unless the settings say more."""

    def space(key: str, count: Any, bounds: Any) -> spaces.Space:
        parts = [arrays[key] for arrays in files if key in arrays and arrays[key].shape[1:] == files[0][key].shape[1:]]
        values, shape = parts[0], parts[0].shape[1:]
        low, high = np.min([part.min(0) for part in parts], 0), np.max([part.max(0) for part in parts], 0)
        if values.dtype.kind == "b":
            return spaces.Box(0, 1, shape, np.bool_)
        is_action = key.startswith("actions")
        if count or (values.dtype.kind in "iu" and low.min() >= 0 and (is_action or not shape) and not bounds):
            count = count or max(int(high.max()) + 1, 2)
            return spaces.MultiDiscrete(np.full(shape, count)) if shape else spaces.Discrete(count)
        if values.dtype == np.uint8 and not is_action:
            return spaces.Box(0, 255, shape, np.uint8)
        low, high = bounds or ((low, high) if is_action else (-np.inf, np.inf))
        return spaces.Box(np.full(shape, low, np.float32), np.full(shape, high, np.float32))

    def group(prefix: str) -> dict[str, str]:
        keys = [key for key in files[0] if key.partition("/")[0] == prefix and not key.endswith("_mask")]
        if not keys:
            raise InputError(f"The traces in {settings.path} have no {prefix}. Name their environment too.")
        return {key.partition("/")[2] or prefix[:-1]: key for key in keys}

    def nested(parts: dict[str, spaces.Space], single: str) -> spaces.Space:
        return parts[single] if list(parts) == [single] else spaces.Dict(parts)

    masks = {name: files[0][key].shape[-1] for name in group("actions") if (key := f"masks/{name}") in files[0]}
    states = {name: space(key, settings.observation_values, None) for name, key in group("states").items()}
    actions = {
        name: space(key, masks.get(name, settings.action_values), settings.action_range)
        for name, key in group("actions").items()
    }
    interface = interface_of(nested(states, "state"), nested(actions, "action"), {})
    return replace(interface, masks=dict.fromkeys(masks, MaskSource("info", ("action_mask",))))


def from_minari(settings: DatasetSettings, environment: Interface | None) -> Dataset:
    """A data set under `MINARI_DATASETS_PATH`. Nothing is downloaded, and its environment is not built."""
    _refuse_columns(settings)
    try:
        import minari

        source = minari.load_dataset(settings.path.removeprefix(MINARI), download=False)
    except ImportError as error:
        raise InputError(f"{settings.path} needs the extra rlcore[minari]: {error}.") from None
    except (OSError, ValueError, AssertionError) as error:
        raise InputError(f"{settings.path} cannot be read: {error}") from None
    own = interface_of(source.observation_space, source.action_space, {}, settings.action_range)
    interface = environment or own
    if mismatch := own.mismatch(interface):
        raise InputError(f"{settings.path} does not fit the environment: {mismatch}.")
    size = sum(spec.size * np.dtype(spec.dtype).itemsize for spec in (*own.states.values(), *own.actions.values()))
    require_room(settings.path, 3 * source.total_steps * size, "Learn from a smaller data set.")
    loaded = [
        _minari_trace(f"{settings.path}, episode {each.id},", each, own, interface) for each in source if len(each)
    ]
    if not loaded:
        raise InputError(f"{settings.path} has no steps.")
    files = sorted(file for file in Path(source.storage.data_path).rglob("*") if file.is_file())
    return replace(from_traces(loaded, interface, settings.episode_steps), fingerprint=of_files(files))


def _minari_trace(label: str, episode: Any, own: Interface, interface: Interface) -> traces.Trace:
    """An episode of Minari's has one more observation than actions."""
    terminal = np.zeros(len(episode), np.int64)
    terminal[-1] = 1 if episode.terminations[-1] else 2
    arrays = {"reward": np.asarray(episode.rewards), "terminal": terminal}
    observed = {f"states/{name}": follow(episode.observations, leaf.path) for name, leaf in own.state_leaves.items()}
    observed |= {f"masks/{name}": follow(episode.observations, source.path) for name, source in own.masks.items()}
    for key, values in observed.items():
        arrays |= {key: np.asarray(values)[:-1], f"last_{key}": np.asarray(values)[-1:]}
    arrays |= {f"actions/{n}": np.asarray(follow(episode.actions, leaf.path)) for n, leaf in own.action_leaves.items()}
    if not np.isfinite(arrays["reward"]).all():
        raise InputError(f"{label} has a reward that is not finite.")
    return traces.checked(traces.TraceFile(label, "", 1, len(episode), float(episode.rewards.sum())), arrays, interface)
