"""What the monitor looks at beside the champion's return: its served inputs, and its data files."""

import json
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flows.analysis.drift import FEWEST_ROWS, Drift, find_drift, ranges_of
from flows.experiment import Experiment
from flows.tracking.decisions import Decision
from flows.tracking.model import LoadedModel
from flows.tracking.store import Store
from rlcore.config.dataset import MINARI
from rlcore.datasets import files_of, served
from rlcore.envs.fingerprint import Fingerprint, combined, of_files
from rlcore.envs.splits import Splits

_MOST_ROWS, _MOST_NUMBERS = 200_000, 10_000_000
_ALARMS_TAG = "mlflow.rlcore.alarms"
_QUIET_SECONDS = 24 * 3600


@dataclass(frozen=True)
class InputCheck:
    rows: int
    drift: list[Drift]
    obstacle: str | None = None
    """Why nothing could be tested."""


def check_inputs(champion: LoadedModel, folder: Path, level: float, latest: Decision | None) -> InputCheck:
    """Test the newest rows that the champion has answered since the `latest` decision."""
    if not folder.is_dir():
        return InputCheck(0, [], f"there is no folder {folder}")
    if not (ranges := ranges_of(champion.policy, champion.inputs)).are_known:
        return InputCheck(0, [], "the champion has no ranges of its inputs")
    tables: list[pa.Table] = []
    since = datetime.fromisoformat(latest.time if latest else "1970-01-01T00:00Z")
    is_wanted = (pc.field("version") == champion.version.number) & (pc.field("time") >= since)
    most = min(_MOST_ROWS, _MOST_NUMBERS // (len(ranges.columns) + 1))
    modified = {file: file.stat().st_mtime for file in folder.glob("[!.]*.parquet")}
    for file in sorted(modified, key=modified.__getitem__, reverse=True):
        if modified[file] < since.timestamp() or sum(each.num_rows for each in tables) >= most:
            break
        layout = served.layout_of(file)
        if (
            layout
            and layout.model == champion.version.name
            and not layout.interface.mismatch(champion.policy.interface)
        ):
            own = (each for names in layout.interface.state_columns.values() for each in names)
            in_file = dict(zip(own, layout.columns["observations"], strict=True))
            if in_file.keys() >= set(ranges.columns):
                names = ["time", "version", "episode", *map(in_file.__getitem__, ranges.columns)]
                tables.append(served.read_columns(file, names).filter(is_wanted))
    if (rows := min(most, sum(each.num_rows for each in tables))) < FEWEST_ROWS:
        return InputCheck(rows, [], f"the champion has answered only {rows} rows since the latest decision")
    _, _, episode, *columns = pa.concat_tables(tables).sort_by("time")[-rows:].columns
    ids = episode.combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()
    return InputCheck(rows, find_drift(ranges, np.transpose([each.to_numpy() for each in columns]), ids, level))


def data_files_now(experiment: Experiment) -> Fingerprint:
    """Of the environments and the log, as a new run would find them."""
    found = [each.fingerprint for each in Splits(experiment).by_name.values()] if experiment.has_environment else []
    if experiment.dataset and not experiment.dataset.path.startswith(MINARI):
        found.append(of_files(files_of(experiment.dataset.path)))
    return Fingerprint(combined(found).data_files if found else {})


def changed_data(champion: LoadedModel, now: Fingerprint) -> str | None:
    """In words. None too if the champion was stored without a fingerprint, or has learned from Minari."""
    dataset = champion.experiment.dataset
    if champion.fingerprint is None or (dataset and dataset.path.startswith(MINARI)):
        return None
    return now.changes_since(Fingerprint(champion.fingerprint.data_files))


def is_news(store: Store, champion: LoadedModel, decided: int, columns: Iterable[str], data: str | None) -> bool:
    """Whether a drift in these columns, or the data with this digest, calls for a retraining. If so, that is noted.

    It does not if a retraining has answered the same alarm and was refused. For a drift, that holds for a day.
    """
    name, number, now = champion.version.name, champion.version.number, time.time()
    last = json.loads(store.client.get_registered_model(name).tags.get(_ALARMS_TAG, "{}"))
    columns = [each[:60] for each in columns][:50]
    if last.get("version") == number and last["decided"] < decided:
        known = last["columns"] if now - last["time"] < _QUIET_SECONDS else []
        if set(columns) <= set(known) and data in (None, last["data"]):
            return False
    own = {"version": number, "decided": decided, "time": now, "columns": columns, "data": data}
    store.client.set_registered_model_tag(name, _ALARMS_TAG, json.dumps(own, ensure_ascii=False))
    return True
