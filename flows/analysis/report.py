"""A comparison as one self-contained HTML file, without scripts. Users' names stay out of its SVG charts."""

import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from flows.analysis.pages import COLORS, render_page
from flows.analysis.ranking import GroupSummary, Ranking
from flows.analysis.scores import LEVEL, MIN_SEEDS, chance_of_improvement, iqm

_POINTS = 50
_MOST_CHARTS = 6


def render(name: str, rankings: Sequence[Ranking], curves: Mapping[str, str]) -> str:
    """`curves` holds each run's learning curve, by run id."""
    sections = [_section(ranking, curves, place < _MOST_CHARTS) for place, ranking in enumerate(rankings)]
    return render_page("comparison.html", name=name, sections=sections, level=LEVEL, min_seeds=MIN_SEEDS)


def _section(ranking: Ranking, curves: Mapping[str, str], drawn: bool) -> dict[str, Any]:
    best = [group for group in ranking.groups if group.seeds][: len(COLORS) if drawn else 0]
    own = [[curves[run] for run in group.run_ids] for group in best]
    return {
        "ranking": ranking,
        "colors": COLORS[: len(best)],
        "chart": draw(best, own, ranking.random_return) if best else "",
        "chances": [
            (row.name, [None if row is other else chance_of_improvement(row.returns, other.returns) for other in best])
            for row in best
        ],
    }


def band(curves: Sequence[str]) -> tuple[np.ndarray, ...] | None:
    """The steps that all runs cover, and at each step the IQM, the minimum and the maximum of the runs' returns."""
    runs = [np.array(points, float) for curve in curves if (points := json.loads(curve))]
    if not runs:
        return None
    steps = runs[0][:, 0]
    steps = steps[(steps >= max(run[0, 0] for run in runs)) & (steps <= min(run[-1, 0] for run in runs))]
    if not len(steps):
        return None
    steps = steps[np.unique(np.linspace(0, len(steps) - 1, _POINTS).round().astype(int))]
    values = np.array([np.interp(steps, *run.T) for run in runs])
    return steps, iqm(values), values.min(0), values.max(0)


def draw(groups: Sequence[GroupSummary], curves: Sequence[Sequence[str]], random_return: float | None) -> str:
    """Learning curves on the left, and each seed's final score on the right."""
    figure = Figure(figsize=(10.5, 4))
    figure.subplots_adjust(left=0.085, right=0.985, bottom=0.13, top=0.92, wspace=0.25)
    left, right = figure.subplots(1, 2, width_ratios=(2, 1))
    for place, (group, own, color) in enumerate(zip(groups, curves, COLORS, strict=False), 1):
        if found := band(own):
            steps, middle, low, high = found
            left.plot(steps, middle, color=color, marker="o" if len(steps) < 3 else "")
            left.fill_between(steps, low, high, color=color, alpha=0.18, linewidth=0)
        right.plot(np.linspace(place - 0.3, place - 0.12, group.seeds), group.returns, ".", color=color, alpha=0.6)
        right.plot([place], [group.return_iqm or 0], "D", color=color)
        if group.return_interval:
            right.plot([place, place], group.return_interval, color=color, linewidth=2)
    if random_return is not None:
        _baseline(left, random_return)
    left.set(title="Learning curves", xlabel="environment steps", ylabel="return", xlim=(0, None))
    left.xaxis.set_major_formatter(EngFormatter(sep=""))
    right.set(title="Final scores", xlabel="group", xticks=range(1, len(groups) + 1), xlim=(0.4, len(groups) + 0.5))
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    text = io.StringIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "rlcore"}):
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


def _baseline(axes: Axes, value: float) -> None:
    """Draw the return of random actions. If it is so low that it would flatten the curves, only print it."""
    low, high = axes.get_ylim()
    if value < low - 2 * (high - low):
        axes.text(0.99, 0.02, f"random actions: {value:,.6g}, far below", transform=axes.transAxes, ha="right")
    else:
        axes.axhline(value, color="#888888", linestyle="--", linewidth=1)
        axes.text(0.99, value, "random actions", transform=axes.get_yaxis_transform(), ha="right", va="bottom")
