"""The Parquet files of `rlcore serve --record`, which have a row for each observation that was answered.

A client learns a reward only after it has acted, and sends it with its next observation. So `last_reward` and
`terminated` describe the step that led to a row, and reading moves them one row back.
"""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlcore.backend.ram import require_room
from rlcore.config.dataset import DatasetSettings
from rlcore.datasets.dataset import Dataset
from rlcore.errors import InputError
from rlcore.policy import Interface
from rlcore.policy.columns import plain_name

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
_KEY = b"rlcore"
_TIME = pa.timestamp("us", "UTC")
REQUEST_COLUMNS = {
    "time": _TIME,
    "version": pa.int64(),
    "episode": pa.string(),
    "last_reward": pa.float64(),
    "terminated": pa.bool_(),
    "recorded_since": _TIME,
}
"""`recorded_since` is the time since which the server that wrote the row has lost no row."""
_COLUMN_SETTINGS = "observations", "actions", "reward", "episode", "time", "terminated", "mask", "propensity"

logger = logging.getLogger("rlcore")


@dataclass(frozen=True)
class Layout:
    """What a file's columns mean. It is stored in the file's metadata."""

    model: str
    interface: Interface

    @cached_property
    def columns(self) -> dict[str, list[str]]:
        """The columns of the `observations`, the `mask` and the `actions`. A name that is taken gets such a prefix."""
        interface, taken = self.interface, set(REQUEST_COLUMNS)
        masked = {name: spec for name, spec in interface.actions.items() if spec.choices and interface.masks}
        found = {
            "observations": [each for names in interface.state_columns.values() for each in names],
            "mask": [f"{name}_mask[{index}]" for name, spec in masked.items() for index in range(spec.possible.sum())],
            "actions": [each for names in interface.action_columns.values() for each in names],
        }
        for kind, names in found.items():
            for index, name in enumerate(names):
                while plain_name(name) in taken:
                    names[index] = name = f"{kind}/{name}"
                taken.add(plain_name(name))
        return found

    @cached_property
    def schema(self) -> pa.Schema:
        numbers = {name: pa.float64() for names in self.columns.values() for name in names}
        about = {"version": FORMAT_VERSION, "model": self.model, "interface": self.interface.to_json()}
        return pa.schema(REQUEST_COLUMNS | numbers, {_KEY: json.dumps(about)})


def layout_of(file: Path) -> Layout | None:
    """None for a file that `serve` has not written, or that cannot be read."""
    try:
        about = json.loads(pq.read_schema(file).metadata[_KEY])
    except (OSError, ValueError, TypeError, KeyError, pa.ArrowException):
        return None
    if about["version"] > FORMAT_VERSION:
        raise InputError(f"{file} has format version {about['version']}. Upgrade rlcore to read it.")
    return Layout(about["model"], Interface.from_json(about["interface"]))


def read_columns(file: Path, names: Sequence[str]) -> pa.Table:
    try:
        with pq.ParquetFile(file) as opened:  # The server replaces its latest file, so it must be opened only once.
            return opened.read(list(names), use_threads=False).replace_schema_metadata()
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{file} cannot be read: {error}") from None


def from_files(layouts: dict[Path, Layout], settings: DatasetSettings, environment: Interface | None) -> Dataset:
    """The policy that learns from the result takes the same requests as the one that was served last."""
    from rlcore.datasets.logs import from_log
    from rlcore.datasets.ordering import Log
    from rlcore.datasets.tables import MEMORY_ADVICE, Table

    if named := [key for key in _COLUMN_SETTINGS if getattr(settings, key)]:
        raise InputError(
            f"{settings.path} was recorded by `serve`, and names its own columns. Omit dataset.{named[0]}."
        )
    layout = list(layouts.values())[-1]
    if environment and (mismatch := layout.interface.mismatch(environment)):
        raise InputError(f"The policy that was recorded in {settings.path} does not fit the environment: {mismatch}.")
    files = [file for file, each in layouts.items() if each.schema.equals(layout.schema)]
    if len(files) < len(layouts):
        logger.warning(f"Left out {len(layouts) - len(files)} files with other columns than the latest one.")
    names, rows = layout.schema.names, sum(pq.read_metadata(file).num_rows for file in files)
    require_room(f"A log of {rows:,} rows", 3 * 8 * rows * len(names), MEMORY_ADVICE)
    requests = pa.concat_tables(read_columns(file, names) for file in files).to_pandas()
    steps, left_out = _as_steps(requests, settings.max_gap)
    if steps.empty:
        raise InputError(
            f"None of the {len(requests):,} rows in {settings.path} has a reward. "
            "The clients must send `episode` with each request, and `last_reward` with all but an episode's first."
        )
    own: dict[str, Any] = {key: tuple(each) for key, each in layout.columns.items()}
    own |= {"reward": "last_reward", "episode": "episode", "time": "time", "terminated": "terminated", "max_gap": None}
    log = Log([Table(Path(settings.path), steps.index + 1, steps.__getitem__)], settings.model_copy(update=own))
    dataset = from_log(log, files, environment or layout.interface)
    interface = replace(dataset.interface, columns=layout.interface.columns)
    return replace(dataset, interface=interface, left_out={**dataset.left_out, **left_out})


def _as_steps(requests: "pd.DataFrame", max_gap: float | None) -> tuple["pd.DataFrame", dict[str, int]]:
    """The rows by episode, with each reward beside the action that earned it, and how many rows are of no use.

    An episode is cut where a request has no reward, and where a server was restarted or has lost rows.
    """
    rows = requests.dropna(subset="episode").sort_values(["episode", "time"], kind="stable")
    before = rows[["episode", "time", "terminated"]].shift()
    follows = (rows.episode == before.episode) & rows.last_reward.notna() & (rows.recorded_since <= before.time)
    follows &= ~before.terminated.fillna(False).astype(bool)
    if max_gap:
        follows &= (rows.time - before.time).dt.total_seconds() <= max_gap
    leads, is_final = follows.shift(-1, fill_value=False), follows & rows.terminated
    rows = rows.assign(
        last_reward=rows.last_reward.shift(-1).where(leads, 0.0),
        terminated=is_final.shift(-1, fill_value=False),
        episode=(~follows).cumsum(),
        time=rows.time.mask(follows).ffill(),
    )
    rows = rows[(leads | follows) & ~is_final].sort_values("time", kind="stable").reset_index(drop=True)
    left_out = {
        "without an episode": int(requests.episode.isna().sum()),
        "with no reward before or after them": int((~leads & ~follows).sum()),
    }
    # Requests need not come at regular times, so a count takes the place of the time.
    return rows.assign(time=np.arange(len(rows), dtype=float)), {why: n for why, n in left_out.items() if n}
