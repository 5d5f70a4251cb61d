"""The results of `benchmarks.speed`, as a table and as a chart."""

import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.jobs import JOBS, Job
from benchmarks.peers import NAMES

Results = dict[str, Any]
"""Holds `runs`, by job and then by library or way of running rlcore, and the machine's `products_per_second`."""

_WAYS = {"compiled": "rlcore", "again": "rlcore, run again", "host": "rlcore, host driver"}


@dataclass(frozen=True)
class Row:
    job: Job
    who: str
    runs: list[dict[str, float]]
    speed_ups: dict[str, float]
    """The speed-up over each other library. It is empty in the rows of those libraries."""
    floor: float
    """A lower bound in seconds: the time of the job's matrix products alone, at one core's peak."""

    @property
    def seconds(self) -> float:
        return _median(self.runs)

    @property
    def label(self) -> str:
        return (NAMES | _WAYS)[self.who]

    @property
    def missed(self) -> list[str]:
        return [peer for peer, target in self.job.targets.get(self.who, {}).items() if self.speed_ups[peer] < target]


def _median(runs: list[dict[str, float]]) -> float:
    return statistics.median(run["seconds"] for run in runs)


def rows_of(results: Results) -> list[Row]:
    rows = []
    for job, runs in ((job, results["runs"][name]) for name, job in JOBS.items() if name in results["runs"]):
        for who in (*job.peers, *job.targets):
            own = runs[who]
            speed_ups = {peer: _median(runs[peer]) / _median(own) for peer in job.peers if who in job.targets}
            products = job.products[0] * job.steps + job.products[1] * own[0]["gradient_steps"]
            rows.append(Row(job, who, own, speed_ups, products / results["products_per_second"]))
    return rows


def _speed_up(row: Row, peer: str) -> str:
    return f"{row.speed_ups[peer]:.2f}x {NAMES[peer].replace('Stable-Baselines3', 'SB3')}"


def spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.1f} ({min(seconds):.1f} to {max(seconds):.1f})"


def table(rows: list[Row]) -> str:
    lines = [
        "| Job | Library | Cores | Seconds, median (range) | Speed-up | Gradient steps | Final returns |",
        "|---|---|---|---|---|---|---|",
    ]
    for row in rows:
        seconds, first = [run["seconds"] for run in row.runs], row.runs[0]
        title = f"{row.job.title}, {row.job.steps:,} steps; lower bound {row.floor:.1f} s"
        cells = [
            *(title if row.who == row.job.peers[0] else "", row.label, str(first["cores"]), spread(seconds)),
            ", ".join(_speed_up(row, peer) for peer in row.speed_ups),
            f"{first['gradient_steps']:,}",
            ", ".join(f"{run['return']:z.0f}" for run in row.runs),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def chart(rows: list[Row], file: Path) -> None:
    """Draws a panel for each job, with a bar for each row of the table and the lower bound as a dashed line."""
    from matplotlib.figure import Figure

    titles = list(dict.fromkeys(row.job.title for row in rows))
    figure = Figure(figsize=(12, 1.9 * -(-len(titles) // 3)), layout="constrained")
    for place, title in enumerate(titles, 1):
        own = sorted((row for row in rows if row.job.title == title), key=lambda row: -row.seconds)
        axes = figure.add_subplot(-(-len(titles) // 3), 3, place)
        colors = ["#0072b2" if row.speed_ups else "#b0b7c0" for row in own]
        bars = axes.barh([row.label for row in own], [row.seconds for row in own], color=colors)
        axes.bar_label(bars, fmt="%.1f s", padding=4, bbox={"color": "white", "pad": 0})
        axes.axvline(own[0].floor, color="#333333", linestyle="--", linewidth=1)
        axes.set(xticks=[], xlim=(0, 1.3 * own[0].seconds))
        axes.set_title(title, fontsize=10, loc="left")
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(file)
