"""One episode as a page: each column over time, with a line for the policy and for each of its rivals."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from flows.analysis.evidence import Played
from flows.analysis.pages import COLORS, render_page
from rlcore.evaluation.result import Evaluation
from rlcore.evaluation.trajectories import Trajectory

_WIDTH, _HEIGHT = 1000, 100
_MOST_CHARTS = {"Actions": 16, "Observations": 32}


class Chart(NamedTuple):
    title: str
    low: str
    high: str
    paths: list[tuple[str, str]]
    """The colour and the SVG path of each line. The policy's comes last, and so lies on top."""


def episodes_to_show(score: Evaluation) -> dict[str, int]:
    """The numbers of the `worst` and the `median` episode, among those that were recorded."""
    ranked = sorted(score.distinct_returns)
    recorded = [number for number in sorted(score.trajectories) if number < len(ranked)]
    wanted = {"worst": ranked[0], "median": ranked[len(ranked) // 2]}
    return {name: min(recorded, key=lambda n: abs(score.returns[n] - value)) for name, value in wanted.items()}


def render_episode(model: str, number: int, score: Evaluation, rivals: Mapping[str, Played], about: str) -> str:
    """`about` says which episode it is. Rivals that have not recorded it are left out, unless they could not play."""
    results = {"This version": score} | {n: x.result for n, x in rivals.items() if x.role != "reference"}
    played = {name: x for name, x in results.items() if isinstance(x, Evaluation) and number in x.trajectories}
    lines = [(COLORS[index % len(COLORS)], each.trajectories[number]) for index, each in enumerate(played.values())]
    players = [
        {
            "name": name,
            "description": rivals[name].description if each is not score else "",
            "color": color,
            "total": each.returns[number],
            "steps": each.lengths[number],
            "metrics": {metric: values[number] for metric, values in each.episode_metrics.items()},
        }
        for (name, each), (color, _) in zip(played.items(), lines, strict=True)
    ]
    steps = max(len(each.rewards) for _, each in lines)
    ticks = sorted({round(steps * part / 4) for part in range(5)})
    errors = {name: each for name, each in results.items() if isinstance(each, str)}
    values = {"players": players, "errors": errors, "sections": list(_sections(lines, steps)), "about": about}
    return render_page(
        "episode.html", model=model, episode=number, ticks=[(x, 100 * x / steps) for x in ticks], **values
    )


def _sections(lines: list[tuple[str, Trajectory]], steps: int) -> Iterator[dict[str, Any]]:
    colors, own = zip(*lines, strict=True)
    sections = {
        "Reward": [{"reward": each.rewards, "return so far": each.rewards.cumsum()} for each in own],
        "Metrics": [each.metrics for each in own],
        "Actions": [each.actions for each in own],
        "Observations": [each.observations for each in own],
    }
    for title, columns in sections.items():
        names = [name for name, values in columns[0].items() if np.isfinite(values).any()]
        shown = names[: _MOST_CHARTS.get(title)]
        series = ([(c, each[name]) for c, each in zip(colors, columns, strict=True) if name in each] for name in shown)
        charts = [_chart(name, each, steps) for name, each in zip(shown, series, strict=True)]
        if charts:
            yield {"title": title, "charts": charts, "left_out": len(names) - len(shown)}


def _chart(title: str, series: list[tuple[str, np.ndarray]], steps: int) -> Chart:
    values = np.concatenate([each[np.isfinite(each)] for _, each in series])
    low, high = float(values.min()) + 0.0, float(values.max()) + 0.0
    digits = next((count for count in range(4, 16) if f"{low:.{count}g}" != f"{high:.{count}g}"), 4)
    scaled = [(color, (high - each) / (high - low) if high > low else each * 0 + 0.5) for color, each in series]
    paths = [(color, _path(_HEIGHT * each, steps)) for color, each in reversed(scaled)]
    return Chart(title, f"{low:.{digits}g}", f"{high:.{digits}g}", paths)


def _path(heights: np.ndarray, steps: int) -> str:
    """A value holds for the width of its step. Steps that share a point of the chart show their least and most."""
    starts = np.arange(0, len(heights), -(-steps // _WIDTH))
    edges = np.append(starts, len(heights)) * _WIDTH / steps
    heights = np.where(np.isfinite(heights), heights, np.nan)
    tops, bottoms = np.fmin.reduceat(heights, starts), np.fmax.reduceat(heights, starts)
    parts, is_drawing = [], False
    for left, right, top, bottom in zip(edges, edges[1:], tops, bottoms, strict=False):
        if not np.isnan(top):
            start = f"V{top:.1f}" if is_drawing else f"M{left:.1f} {top:.1f}"
            parts.append(start + f"V{bottom:.1f}" * bool(bottom > top) + f"H{right:.1f}")
        is_drawing = not np.isnan(top)
    return "".join(parts)
