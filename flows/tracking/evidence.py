"""Each model version's page of evidence, kept with its data among the artifacts of the version's run."""

import json
import logging
import shlex
import tempfile
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter

from flows.analysis.evidence import Evidence
from flows.analysis.pages import render_page
from flows.tracking import links
from flows.tracking.decisions import Decision
from flows.tracking.registry import Version
from flows.tracking.store import Store

logger = logging.getLogger(__name__)

_HEADLINES = {
    "first": "This version became the first champion.",
    "promoted": "This version became champion.",
    "forced": "This version became champion by force, although the gate refused it.",
    "refused": "This version was refused as champion.",
    "rolled back": "This version was champion, and has been rolled back.",
}


def page_path(version: Version, suffix: str = "html") -> str:
    return f"evidence/version-{version.number}.{suffix}"


def _run_of(store: Store, version: Version) -> str:
    return str(store.client.get_model_version(version.name, str(version.number)).run_id)


def page_url(store: Store, version: Version) -> str:
    run_id = _run_of(store, version)
    return store.run_url(store.client.get_run(run_id).info.experiment_id, run_id, page_path(version))


def log_evidence(store: Store, version: Version, evidence: Evidence) -> None:
    """Store the evidence from a new version's score, and link its page from the version's description."""
    run_id, client = _run_of(store, version), store.client
    client.log_text(run_id, json.dumps(asdict(evidence)), page_path(version, "json"))
    headline = "This version has not been through the gate."
    why = f"To put it through: rlcore promote {shlex.quote(f'{version.name}/{version.number}')}"
    _log_page(store, version, evidence, headline=headline, why=why, promoted=None, changes=None)
    link = links.run_url("", client.get_run(run_id).info.experiment_id, run_id, page_path(version))
    client.update_model_version(version.name, str(version.number), f"[Page of evidence]({link.removeprefix('/')})")


def stored_evidence(store: Store, version: Version, suffix: str = "json") -> Evidence | None:
    """The evidence from the version's score, or with `gate.json` from its latest verdict. None if there is none."""
    if not store.has_artifact(run_id := _run_of(store, version), page_path(version, suffix)):
        return None
    with tempfile.TemporaryDirectory() as folder:
        file = Path(store.client.download_artifacts(run_id, page_path(version, suffix), folder))
        return TypeAdapter(Evidence).validate_python(json.loads(file.read_bytes()))


def show_verdict(store: Store, version: Version, decision: Decision, evidence: Evidence | None = None) -> None:
    """Rewrite the page with a verdict, and with the gate's `evidence` if given. The decision holds without it."""
    try:
        store.require_writable(store.client.get_run(run_id := _run_of(store, version)))
        if evidence:
            store.client.log_text(run_id, json.dumps(asdict(evidence)), page_path(version, "gate.json"))
        if evidence := evidence or stored_evidence(store, version, "gate.json") or stored_evidence(store, version):
            verdict = {"headline": _HEADLINES[decision.verdict], "why": decision.why, "promoted": decision.promoted}
            _log_page(store, version, evidence, **verdict, changes=decision.changes)
    except Exception as error:
        logger.warning("The page of evidence of %s does not show this verdict: %s", version.uri, error)


def _log_page(store: Store, version: Version, evidence: Evidence, **verdict: object) -> None:
    html = render_page("evidence.html", name=version.name, version=version.number, evidence=evidence, **verdict)
    store.client.log_text(_run_of(store, version), html, page_path(version))
