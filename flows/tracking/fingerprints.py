"""The fingerprint of a run's environment: its digest is a tag, and its parts are an artifact."""

import json
import tempfile
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter

from flows.tracking.store import Store
from rlcore.envs.fingerprint import Fingerprint

FILE = "fingerprint.json"
TAG = "fingerprint"


def text_of(fingerprint: Fingerprint) -> str:
    return json.dumps(asdict(fingerprint), indent=1)


def read(file: Path) -> Fingerprint | None:
    """None if the file is missing, as in a run or model that was stored without a fingerprint."""
    return TypeAdapter(Fingerprint).validate_json(file.read_bytes()) if file.is_file() else None


def log(store: Store, run_id: str, fingerprint: Fingerprint) -> None:
    store.client.log_text(run_id, text_of(fingerprint), FILE)
    store.client.set_tag(run_id, TAG, fingerprint.digest)


def of_run(store: Store, run_id: str) -> Fingerprint | None:
    if not store.has_artifact(run_id, FILE):
        return None
    with tempfile.TemporaryDirectory() as folder:
        return read(Path(store.client.download_artifacts(run_id, FILE, folder)))
