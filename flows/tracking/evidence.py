"""Each model version's page of evidence, kept with its data among the artifacts of the version's run."""

import json
import logging
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from flows.analysis.evidence import Evidence, LogEvidence
from flows.analysis.pages import render_page
from flows.support.wording import escaped
from flows.tracking.decisions import Decision
from flows.tracking.registry import Version
from flows.tracking.store import Store

T = TypeVar("T")
logger = logging.getLogger(__name__)


def page_path(version: Version, suffix: str = "html") -> str:
    return f"evidence/version-{version.number}.{suffix}"


def _run_of(store: Store, version: Version) -> str:
    return str(store.client.get_model_version(version.name, str(version.number)).run_id)


def run_url_of(store: Store, version: Version, artifact: str = "") -> str:
    run_id = _run_of(store, version)
    return store.run_url(store.client.get_run(run_id).info.experiment_id, run_id, artifact)


def page_url(store: Store, version: Version) -> str:
    return run_url_of(store, version, page_path(version))


def _describe(store: Store, version: Version, verdict: str = "") -> None:
    """Put the verdict and the link to the page into the description. MLflow cuts a tag off, but shows this in full.

    What the user has written there stays.
    """
    stored, link = store.client.get_model_version(version.name, str(version.number)), page_url(store, version)
    own = f"{verdict} [Page of evidence]({link[link.index('#/') :]})".strip()
    others = [line for line in (stored.description or "").splitlines() if "[Page of evidence](" not in line]
    store.client.update_model_version(
        version.name, str(version.number), "\n\n".join([own, "\n".join(others).strip()]).strip()
    )


def log_evidence(store: Store, version: Version, evidence: Evidence | None, log: LogEvidence | None = None) -> None:
    """Store the evidence from a new version's score and its estimate, and link their page from its description."""
    run_id, client = _run_of(store, version), store.client
    for suffix, each in (("json", evidence), ("log.json", log)):
        if each:
            client.log_text(run_id, json.dumps(asdict(each)), page_path(version, suffix))
    headline = "This version has not been through the gate."
    why = f"To put it through: {version.promote_command}"
    _log_page(store, version, evidence, log, headline=headline, why=why, promoted=None, changes=None)
    _describe(store, version)


def stored_evidence(store: Store, version: Version, suffix: str = "json") -> Evidence | None:
    """The evidence from the version's score, or with `gate.json` from its latest verdict. None if there is none."""
    return _stored(store, version, suffix, Evidence)


def stored_log_evidence(store: Store, version: Version) -> LogEvidence | None:
    return _stored(store, version, "log.json", LogEvidence)


def _stored(store: Store, version: Version, suffix: str, kind: type[T]) -> T | None:
    if not store.has_artifact(run_id := _run_of(store, version), page_path(version, suffix)):
        return None
    with tempfile.TemporaryDirectory() as folder:
        file = Path(store.client.download_artifacts(run_id, page_path(version, suffix), folder))
        return TypeAdapter(kind).validate_python(json.loads(file.read_bytes()))


def show_verdict(store: Store, version: Version, decision: Decision, evidence: Evidence | None = None) -> None:
    """Rewrite the page with a verdict, and with the gate's `evidence` if given. The decision holds without it."""
    headline = f"This version {decision.outcome}."
    try:
        _describe(store, version, f"**{headline}** {escaped(decision.why)}")
        store.require_writable(store.client.get_run(run_id := _run_of(store, version)))
        if evidence:
            store.client.log_text(run_id, json.dumps(asdict(evidence)), page_path(version, "gate.json"))
        evidence = evidence or stored_evidence(store, version, "gate.json") or stored_evidence(store, version)
        if (log := stored_log_evidence(store, version)) or evidence:
            verdict = {"headline": headline, "why": decision.why, "promoted": decision.promoted}
            _log_page(store, version, evidence, log, **verdict, changes=decision.changes)
    except Exception as error:
        logger.warning("The page of evidence of %s does not show this verdict: %s", version.uri, error)


def _log_page(
    store: Store, version: Version, evidence: Evidence | None, log: LogEvidence | None, **verdict: object
) -> None:
    html = render_page(
        "evidence.html", name=version.name, version=version.number, evidence=evidence, log=log, **verdict
    )
    store.client.log_text(_run_of(store, version), html, page_path(version))
