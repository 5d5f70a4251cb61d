"""Records in a run which traces it learned from."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from mlflow.entities import Dataset, DatasetInput, InputTag

from flows.tracking.store import Store
from rlcore.traces import TraceFile

ARTIFACT = "demonstrations.json"


def log_traces(store: Store, run_id: str, files: Sequence[TraceFile]) -> None:
    """Each folder becomes an input dataset, whose digest follows its content. An artifact lists the files."""
    inputs = []
    for folder in dict.fromkeys(Path(file.path).parent for file in files):
        own = [file for file in files if Path(file.path).parent == folder]
        digest = hashlib.sha256("".join(sorted({file.sha256 for file in own})).encode()).hexdigest()[:32]
        profile = {"files": len(own), "episodes": sum(f.episodes for f in own), "steps": sum(f.steps for f in own)}
        source = json.dumps({"uri": str(folder)})
        dataset = Dataset(folder.name[:250] or "traces", digest, "local", source, profile=json.dumps(profile))
        inputs.append(DatasetInput(dataset, [InputTag("mlflow.data.context", "demonstrations")]))
    if inputs:
        store.client.log_inputs(run_id, inputs)
        store.client.log_dict(run_id, {"files": [asdict(file) for file in files]}, ARTIFACT)
