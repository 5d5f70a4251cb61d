"""The commands around the champion: `retrain`, `trigger`, `monitor`, `promote`, `rollback` and `history`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from flows.cli.evidence import figures_table
from flows.cli.options import Assignments, Json, Name, read_steps
from flows.cli.output import Failure, output
from flows.cli.running import run_flow
from flows.support.startup import silence_libraries
from flows.support.wording import figures, minute, number
from rlcore.errors import InputError

if TYPE_CHECKING:
    from flows.experiment import Experiment
    from flows.tracking.decisions import Decision

Steps = Annotated[str | None, Option(metavar="N", help="New steps. By default as many as the champion had.")]
FromScratch = Annotated[bool, Option("--from-scratch", help="Start from new weights instead of the champion's.")]


def check_receivers(experiment: "Experiment") -> None:
    """Refuse a URL that cannot work. One that this process cannot look up may still be known to a worker."""
    from flows.support.apprise_sender import receiver
    from rlcore.secrets.store import resolved

    for url in experiment.notify.urls:
        try:
            resolved(url, "notify.urls")
        except InputError as error:
            output.notice(f"{error} This process sends no notification there.")
        else:
            receiver(url)


def checked_champion(name: str, assignments: list[str] | None) -> dict[str, Any]:
    """The registered name, and the overrides, checked against its champion and with absolute paths for a worker."""
    from flows.experiment import PATH_KEYS, parse_overrides, with_absolute_files, with_overrides

    parse_overrides(assignments or ())  # A typo is refused before the slow imports.

    from flows.tracking.model import fetch
    from flows.tracking.registry import require_champion
    from flows.tracking.store import open_store
    from rlcore.policy.interface import follow

    champion = fetch(require_champion(open_store(), name))
    assignments = with_absolute_files(champion.experiment, assignments or ())
    before, after = champion.experiment, with_overrides(champion.experiment, parse_overrides(assignments))
    check_receivers(after)
    pinned = []
    for key in PATH_KEYS:
        old, new = (follow(each.model_dump(mode="json"), tuple(key.split("."))) for each in (before, after))
        pinned += [f"{key}={json.dumps(new)}"] if new != old and (new or key.startswith("environment.")) else []
    return {"name": champion.version.name, "overrides": [*assignments, *pinned]}


def show_decision(name: str, decision: "Decision", /, **more: Any) -> None:
    from flows.tracking.evidence import page_url, stored_log_evidence
    from flows.tracking.registry import Version
    from flows.tracking.store import open_store

    rows = [("Verdict", decision.verdict), ("Why", decision.why)]
    rows += [("Changed", decision.changes)] if decision.changes else []
    if decision.challenger_version:
        challenger = Version(name, decision.challenger_version)
        log = stored_log_evidence(open_store(), challenger)
        more |= {"estimate": asdict(log.estimate)} if log else {}
        rows.append(("Challenger", challenger.uri))
        rows += [("Evidence", page_url(open_store(), challenger))] if decision.split or log else []
    rows += [("Champion", f"models:/{name}/{decision.champion_version}" if decision.champion_version else "none")]
    policy = {"return_mean": decision.challenger_return, "metrics": decision.metrics}
    above = [figures_table(policy, decision.baselines)] if decision.split else []
    output.result({"name": name, **decision.to_json(), **more}, rows, above)


def retrain(
    name: Name,
    steps: Steps = None,
    assignments: Assignments = None,
    from_scratch: FromScratch = False,
    _json: Json = False,
) -> None:
    """Train a challenger here and now, and promote it only if it clearly beats the champion."""
    options = {"steps": read_steps(steps), "from_scratch": from_scratch, "reason": "a command"}
    result = run_flow("retrain", lambda: checked_champion(name, assignments) | options, awaits_verdict=lambda: True)
    show_decision(result.name, result.decision, run_id=result.run_id)


def trigger(
    name: Name,
    steps: Steps = None,
    assignments: Assignments = None,
    from_scratch: FromScratch = False,
    reason: Annotated[str, Option(help="Why, for the history.")] = "a trigger",
    _json: Json = False,
) -> None:
    """Ask the worker for a retraining, and return at once."""
    from flows.services import prefect_server, record

    budget, (registered, overrides) = read_steps(steps), checked_champion(name, assignments).values()
    if not record.has_worker():
        raise InputError("no worker would answer. Start one with `rlcore up`, or use `rlcore retrain`")
    with prefect_server() as server:
        from flows import triggers
        from flows.services.client import require_server

        silence_libraries(output.notice)
        if server:
            server.wait_until_ready()
        require_server()
        if obstacle := triggers.why_no_automation():
            raise InputError(f"nothing would happen, as {obstacle}")
        if triggers.pool_is_paused():
            output.notice("The work pool is paused, so the retraining waits until you resume it in Prefect's UI.")
        payload = {"steps": budget, "from_scratch": from_scratch, "reason": reason}
        event_id = triggers.raise_event(registered, overrides, **payload)
    rows = [("Asked", f"for a retraining of {registered}"), ("Verdict", "will be in `rlcore history`")]
    output.result({"name": registered, "event_id": event_id}, rows)


def monitor(
    name: Name,
    record: Annotated[str | None, Option(metavar="DIR", help="Test what `serve --record` wrote for drift.")] = None,
    assignments: Assignments = None,
    _json: Json = False,
) -> None:
    """Check the champion once, and ask for a retraining if its return, its limits or its inputs call for one."""
    from flows.services.record import has_worker

    if record and not Path(record).expanduser().is_dir():
        raise InputError(f"--record: there is no folder {record}. `rlcore serve --record` creates it")
    is_answered = has_worker()
    assignments = [*(assignments or ()), *([f"monitor.record={json.dumps(record)}"] if record else [])]
    result = run_flow("monitor", lambda: checked_champion(name, assignments), trains_here=False)
    if result.shifted and not is_answered:
        output.notice("No worker is running to retrain it. Use `rlcore retrain`, or `rlcore up`.")
    baseline = "set now" if result.baseline_return is None else number(result.baseline_return)
    rows = [] if result.return_mean is None else [("Return", number(result.return_mean)), ("Baseline", baseline)]
    rows += [("Metrics", figures(result.metrics))] if result.metrics else []
    rows += [("Broken limit", each) for each in result.broken_limits]
    tested = f"not tested, as {result.why_untested}" if result.why_untested else f"{result.rows} served rows tested"
    rows += [] if result.rows is None else [("Inputs", tested)]
    rows += [("Drifted", f"{column} {finding}") for column, finding in result.drifted.items()]
    rows += [("Data", result.data_changes)] if result.data_changes else []
    is_unresolved = result.drifted or result.data_changes
    rows.append(("Shifted", "yes" if result.shifted else "as before a refused retraining" if is_unresolved else "no"))
    output.result(asdict(result), rows)


def promote(
    model: Annotated[str, Argument(metavar="NAME/3", help="The version.", show_default=False)],
    force: Annotated[bool, Option("--force", help="Even if the gate refuses it. It must still load and act.")] = False,
    assignments: Assignments = None,
    _json: Json = False,
) -> None:
    """Make a version the champion, if it keeps the limits and clearly beats the baselines and the present one."""
    from flows import promotion
    from flows.tracking.registry import version_of
    from flows.tracking.store import open_store

    version = version_of(open_store(), model)
    decision = promotion.promote(open_store(), version.uri, force, assignments or (), "a command")
    if force and not decision.promoted:
        raise Failure(f"{version.uri} cannot be champion, even by force. {decision.why}")
    show_decision(version.name, decision)


def rollback(name: Name, _json: Json = False) -> None:
    """Make the champion before this one the champion again."""
    from flows import promotion
    from flows.tracking.registry import registered_name
    from flows.tracking.store import open_store

    name = registered_name(open_store(), name)
    show_decision(name, promotion.rollback(open_store(), name, "a command"))


def history(name: Name, _json: Json = False) -> None:
    """List every decision about a name's champion, with its evidence, and the retrainings that failed."""
    from flows.tracking import decisions
    from flows.tracking.registry import champion_of, registered_name
    from flows.tracking.store import open_store

    store = open_store()
    name = registered_name(store, name)
    decisions.settle(store, name)
    past, failed, champion = decisions.history(store, name), decisions.failures(store, name), champion_of(store, name)
    entries = [(each.time, str(each.number), _described(each), each.reason) for each in past]
    entries += [(each.time, "-", f"a retraining failed. {each.error}", each.reason) for each in failed]
    rows = [
        (f"{place}  {minute(time)}", text + (f" Asked for by: {reason}" if reason else ""))
        for time, place, text, reason in (sorted(entries, key=lambda entry: entry[0]) if failed else entries)
    ]
    data = {
        "name": name,
        "champion_version": champion and champion.number,
        "decisions": [each.to_json() for each in past],
        "failures": [asdict(each) for each in failed],
    }
    output.result(data, [*rows, ("Champion", champion.uri if champion else "none")])


def _described(decision: "Decision") -> str:
    if not decision.was_carried_out:
        return f"not carried out. {decision.why}"
    said = "is the first champion" if decision.verdict == "first" else decision.verdict
    parts = [f"version {decision.challenger_version or decision.previous_version} {said}.", decision.why]
    parts += [f"Its metrics: {figures(decision.metrics)}."] if decision.metrics else []
    return " ".join([*parts, *filter(None, [decision.changes])])
