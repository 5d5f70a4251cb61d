"""Records what a run was made from: its data files as MLflow data sets, and a copy of the environment's code."""

import hashlib
import json
import logging
import tempfile
import tokenize
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from mlflow.entities import Dataset, DatasetInput, InputTag

from flows.experiment import Experiment
from flows.tracking.store import Store
from rlcore import datasets
from rlcore.config import EnvironmentSettings
from rlcore.config.run import Split
from rlcore.envs import Inspection
from rlcore.envs.folders import code_files
from rlcore.secrets.source_code import without_secrets
from rlcore.traces import TraceFile

_TRACES_FILE = "demonstrations.json"
_MOST_DATA_SETS = 20
"""With more files than this, each folder becomes one data set."""

logger = logging.getLogger(__name__)


def _input(path: Path, digest: str, context: str, profile: Mapping[str, int] | None = None) -> DatasetInput:
    source = json.dumps({"uri": str(path)})
    dataset = Dataset(
        path.name[:250] or "data", digest, "local", source, profile=json.dumps(profile) if profile else None
    )
    return DatasetInput(dataset, [InputTag("mlflow.data.context", context)])


def _digest_of(digests: set[str]) -> str:
    return hashlib.sha256("".join(sorted(digests)).encode()).hexdigest()[:32]


def log_traces(store: Store, run_id: str, files: Sequence[TraceFile]) -> None:
    """Each folder becomes a data set, whose digest follows its content. An artifact lists the files."""
    inputs = []
    for folder in dict.fromkeys(Path(file.path).parent for file in files):
        own = [file for file in files if Path(file.path).parent == folder]
        profile = {"files": len(own), "episodes": sum(f.episodes for f in own), "steps": sum(f.steps for f in own)}
        inputs.append(_input(folder, _digest_of({file.sha256 for file in own}), "demonstrations", profile))
    if inputs:
        store.client.log_inputs(run_id, inputs)
        store.client.log_dict(run_id, {"files": [asdict(file) for file in files]}, _TRACES_FILE)


def log_dataset(store: Store, run_id: str, path: str, dataset: datasets.Dataset) -> None:
    """A single file's digest is the start of its SHA-256. The run's fingerprint lists those of several."""
    first, *others = digests = list(dataset.fingerprint.parts.values())
    profile = {"files": len(digests), "episodes": len(dataset.episodes.starts), "steps": dataset.steps}
    profile |= {f"rows left out {reason}": count for reason, count in dataset.left_out.items()}
    store.client.log_inputs(
        run_id, [_input(Path(path), _digest_of(set(digests)) if others else first, "training", profile)]
    )


def log_data_files(store: Store, run_id: str, splits: Mapping[Split, Inspection]) -> None:
    """A file's digest is the start of its SHA-256, and its context names the environments that read it."""
    contexts: defaultdict[tuple[Path, str], list[str]] = defaultdict(list)
    for split, inspection in splits.items():
        files = {inspection.factory.folders[0] / name: x for name, x in inspection.fingerprint.data_files.items()}
        if len(files) > _MOST_DATA_SETS:
            folders = defaultdict(set)
            for file, digest in files.items():
                folders[file.parent].add(digest)
            files = {folder: _digest_of(digests) for folder, digests in list(folders.items())[:_MOST_DATA_SETS]}
        for file, digest in files.items():
            contexts[file, digest].append("training" if split == "train" else split)
    if contexts:
        store.client.log_inputs(run_id, [_input(*file, ", ".join(names)) for file, names in contexts.items()])


def log_code(store: Store, run_id: str, experiment: Experiment, splits: Mapping[Split, Inspection]) -> None:
    """Copy the user's source files of the environments and the baselines to the artifacts, without their secrets."""
    files = {each.factory.folders[0] / name for each in splits.values() for name in each.fingerprint.code_files}
    for source in experiment.baseline_code:
        files.update(code_files(EnvironmentSettings(id=source, path=experiment.environment.path)))
    if not (files and splits):
        return
    project = next(iter(splits.values())).factory.folders[0]
    with tempfile.TemporaryDirectory() as scratch:
        for file in files:
            inside = file.relative_to(project) if file.is_relative_to(project) else Path("outside", *file.parts[-2:])
            (copy := Path(scratch) / inside).parent.mkdir(parents=True, exist_ok=True)
            try:
                with tokenize.open(file) as stream:
                    copy.write_text(without_secrets(stream.read()), stream.encoding)
            except (OSError, SyntaxError, ValueError) as error:
                logger.warning("The run keeps no copy of %s: %s", file, type(error).__name__)
        store.client.log_artifacts(run_id, scratch, "code")
