"""The promotion gate: whether a challenger keeps its limits, and clearly beats its baselines and the champion."""

from dataclasses import dataclass

from flows.analysis.evidence import Evidence, Limit, Summary
from rlcore.evaluation.result import Estimate


@dataclass(frozen=True)
class GateResult:
    passed: bool
    why: str


def gate(evidence: Evidence, margin: float, is_stochastic: bool) -> GateResult:
    """The challenger must pass every check. If it fails, `why` gives only the checks that it failed.

    A champion that breaks a limit need not be beaten. A negative margin does not apply to the baselines.
    """
    checks = [_keeps(limit, evidence, is_stochastic) for limit in evidence.limits]
    for name, baseline in evidence.baselines.items():
        if baseline.role == "baseline":
            checks.append(_beats(name, baseline, evidence, max(margin, 0), is_stochastic))
    if (champion := evidence.champion) and champion.broken_limits:
        checks.append(GateResult(True, f"The champion breaks a limit: its {champion.broken_limits[0]}."))
    elif champion:
        checks.append(_beats("the champion", champion, evidence, margin, is_stochastic))
    passed = all(check.passed for check in checks)
    why = " ".join(check.why for check in checks if check.passed == passed)
    return GateResult(passed, why or "There was no champion, and it can be served.")


def gate_on_estimate(estimate: Estimate, margin: float) -> GateResult:
    """Without an environment, the estimate must be reliable, and clearly above the logged return."""
    if not estimate.reliable:
        return GateResult(False, f"Its estimate is not reliable. {estimate.why}")
    (low, high), margin = estimate.difference_interval, max(margin, 0)
    outcome, lies = ("beats", "lies") if low > margin else ("does not clearly beat", "does not lie")
    return GateResult(
        low > margin,
        f"By a reliable estimate it {outcome} the logged controller: {estimate.return_mean:.6g} against "
        f"{estimate.logged_return:.6g} on {estimate.episodes} held-out episodes, and the difference's 95% interval, "
        f"{low:.4g} to {high:.4g}, {lies} above the margin of {margin:g}.",
    )


def _keeps(limit: Limit, evidence: Evidence, is_stochastic: bool) -> GateResult:
    facts = f"{limit.metric} {limit.finding}, and must be {limit.rule}."
    if limit.status == "broken":
        return GateResult(False, f"It breaks a limit: {facts}")
    if limit.status != "kept" or (is_stochastic and evidence.policy.return_interval is None):
        return GateResult(False, f"It does not clearly keep a limit: {facts} More promotion.episodes may settle that.")
    return GateResult(True, f"It keeps a limit: {facts}")


def _beats(name: str, rival: Summary, evidence: Evidence, margin: float, is_stochastic: bool) -> GateResult:
    """It wins if the whole interval of the paired difference lies above `margin`.

    Some environments always play the same episode. If such an environment is deterministic, that episode decides. If it
    `is_stochastic` under a fixed seed, the episode is a single sample, and the challenger cannot win.
    """
    if rival.difference is None:
        return GateResult(False, f"It cannot be compared with {name}: {rival.error}")
    facts = f"it earns {evidence.policy.return_mean:.6g} against {rival.return_mean:.6g}"
    if interval := rival.difference_interval:
        passed, data = interval[0] > margin, "" if evidence.split == "train" else f"{evidence.split} "
        facts += (
            f" on the same {rival.episodes} {data}episodes, and the difference's {evidence.confidence * 100:g}% "
            f"interval, {interval[0]:.4g} to {interval[1]:.4g},"
        )
    elif is_stochastic:
        return GateResult(
            False,
            f"It does not clearly beat {name}: {facts} on the only episode that the environment plays. That draws "
            "random numbers under a fixed seed, so the difference may be luck.",
        )
    else:
        passed = rival.difference > margin
        facts += " on the only episode that the environment plays, and the difference"
    outcome, lies = ("beats", "lies") if passed else ("does not clearly beat", "does not lie")
    return GateResult(passed, f"It {outcome} {name}: {facts} {lies} above the margin of {margin:g}.")
