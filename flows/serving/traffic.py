"""Looks at the answered requests, for `/metrics` and `--record`. A request only adds itself to a queue."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily

from flows.serving.models import LoadedModel
from flows.serving.protocol import Answered
from flows.serving.recorder import Recorder
from rlcore.config.dataset import MAX_COLUMNS
from rlcore.datasets.served import REQUEST_COLUMNS
from rlcore.errors import InputError
from rlcore.evaluation.trajectories import observed_table
from rlcore.policy.columns import as_table

_SECONDS = 0.5
_RECENT_ROWS = 1000
_BUCKETS = 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5
_LONGEST_ID = 200

logger = logging.getLogger(__name__)


def require_recordable(model: LoadedModel) -> None:
    if (count := sum(spec.size for spec in model.policy.interface.states.values())) > MAX_COLUMNS:
        raise InputError(f"--record: an observation of {model.uri} has {count:,} numbers. The limit is {MAX_COLUMNS:,}")


class Traffic:
    def __init__(self, current: Callable[[], LoadedModel], recorder: Recorder | None) -> None:
        self._current, self._recorder = current, recorder
        self._queue: deque[tuple[LoadedModel, float, Answered]] = deque()
        self._recent: deque[bool] = deque(maxlen=_RECENT_ROWS)
        self._lock, self._said = threading.Lock(), set[object]()
        self._registry = CollectorRegistry()
        own: dict[str, Any] = {"namespace": "rlcore", "registry": self._registry}
        self._requests = Counter("requests", "Requests for actions.", ["version", "status"], **own)
        self._seconds = Histogram("request_seconds", "The time to answer one.", buckets=_BUCKETS, **own)
        self._rows = Counter("rows", "Observations that were answered.", **own)
        self._far_rows = Counter("rows_far_outside", "Those with an input far outside the training's.", **own)
        self._far_inputs = Counter("inputs_far_outside", "The same by column.", ["column"], **own)
        share = Gauge("far_outside_share", f"Their share of the latest {_RECENT_ROWS} observations.", **own)
        share.set_function(self._far_share)
        version = Gauge("model_version", "The version that is served.", **own)
        version.set_function(lambda: current().number or math.nan)
        self._registry.register(self)
        threading.Thread(target=self._keep_looking, name="traffic", daemon=True).start()

    def count(self, version: str, status: int, seconds: float) -> None:
        self._requests.labels(version, status).inc()
        self._seconds.observe(seconds)

    def add(self, model: LoadedModel, answered: Answered) -> None:
        self._queue.append((model, time.time(), answered))

    def collect(self) -> list[CounterMetricFamily]:
        """For Prometheus's registry."""
        counts = {"recorded": self._recorder.written, "dropped": self._recorder.dropped} if self._recorder else {}
        return [CounterMetricFamily(f"rlcore_rows_{k}", f"Rows that --record has {k}.", n) for k, n in counts.items()]

    def metrics(self) -> bytes:
        self._look()
        with self._lock:
            return generate_latest(self._registry)

    def close(self) -> None:
        self._look()
        if self._recorder:
            self._recorder.close()

    def _far_share(self) -> float:
        return sum(self._recent) / max(len(self._recent), 1) if self._current().ranges.are_known else math.nan

    def _keep_looking(self) -> None:
        while True:
            time.sleep(_SECONDS)
            self._look()

    def _say_once(self, key: object, message: str) -> None:
        if key not in self._said:
            self._said.add(key)
            logger.warning(message)

    def _look(self) -> None:
        with self._lock:
            waiting = [self._queue.popleft() for _ in range(len(self._queue))]
            for _, group in groupby(waiting, lambda each: each[0].uri):
                models, times, answers = zip(*group, strict=True)
                states = _joined([each.states for each in answers])
                self._check_ranges(models[0], states)
                if self._recorder:
                    try:
                        self._recorder.add(self._as_table(models[0], times, answers, states))
                    except Exception as error:
                        self._recorder.drop(sum(each.rows for each in answers))
                        self._say_once((models[0].uri, type(error)), f"Requests are not recorded. {error}")

    def _check_ranges(self, model: LoadedModel, states: dict[str, np.ndarray]) -> None:
        table = observed_table(model.policy.interface, states)
        is_far = model.ranges.is_far(table)
        if not model.ranges.are_known:
            self._say_once(model.uri, f"{model.uri} has no ranges of its inputs, so none counts as far outside.")
        self._rows.inc(len(table))
        self._far_rows.inc(is_far.any(1).sum().item())
        self._recent.extend(map(bool, is_far[-_RECENT_ROWS:].sum(1)))
        for index in np.flatnonzero(is_far.any(0)).tolist():
            name, value = model.ranges.columns[index], table[is_far[:, index], index][0]
            self._far_inputs.labels(name).inc(is_far[:, index].sum().item())
            message = (
                f"{model.uri} got {value:.6g} as {name}, far outside what it was trained on. /metrics counts these."
            )
            self._say_once((model.uri, name), message)

    def _as_table(
        self, model: LoadedModel, times: Sequence[float], answers: Sequence[Answered], states: dict[str, np.ndarray]
    ) -> pa.Table:
        assert self._recorder is not None
        require_recordable(model)
        interface, rows = model.policy.interface, [each.rows for each in answers]
        observed = interface.environment_states(states)
        numbers = [observed[name] for name in interface.states]
        for name, spec in interface.actions.items():
            if spec.choices and interface.masks:
                masks = [each.masks.get(name, np.ones((each.rows, *spec.possible.shape), bool)) for each in answers]
                numbers.append(np.concatenate(masks)[:, spec.possible])
        numbers += [np.concatenate([each.actions[name] for each in answers]) for name in interface.actions]
        micros = np.repeat(np.multiply(times, 1e6).astype(np.int64), rows)
        since = np.full(len(micros), int(self._recorder.complete_since * 1e6))
        columns = {"time": micros, "version": [model.number] * len(micros), "recorded_since": since}
        for name, read in (("episode", _episode), ("last_reward", _reward), ("terminated", _flag)):
            columns[name] = [cell for each in answers for cell in self._cells(each, name, read)]
        arrays = [pa.array(columns[name], kind) for name, kind in REQUEST_COLUMNS.items()]
        return pa.table([*arrays, *np.ascontiguousarray(as_table(numbers).T)], schema=model.layout.schema)

    def _cells(self, answered: Answered, name: str, read: Callable[[Any], Any]) -> list[Any]:
        """The client has its answer already. So what it got wrong is reported here, and left empty."""
        given = answered.context.get(name)
        try:
            if not isinstance(given, list):
                if name == "episode" and given is not None and answered.rows > 1:
                    raise ValueError("a request with several rows needs a list, with an id for each")
                return [read(given)] * answered.rows
            if len(given) != answered.rows:
                raise ValueError(f"it has {len(given)} values for {answered.rows} rows")
            return list(map(read, given))
        except (ValueError, TypeError, OverflowError) as error:
            self._say_once(name, f"A request's {name} is not recorded: {error}.")
            return [read(None)] * answered.rows


def _joined(batches: Sequence[Any]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}


def _episode(value: Any) -> str | None:
    if value is None or value == "":
        return None
    if not isinstance(value, str | int | float) or len(text := str(value)) > _LONGEST_ID or not text.isprintable():
        raise ValueError(f"it must be a number, or a line of at most {_LONGEST_ID} characters")
    return text


def _reward(value: Any) -> float | None:
    if value is not None and not abs(float(value)) < 1e30:
        raise ValueError(f"{value} is no finite number")
    return None if value is None else float(value)


def _flag(value: Any) -> bool:
    if value not in (None, True, False):
        raise ValueError("it must be true or false")
    return bool(value)
