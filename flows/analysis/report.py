"""A comparison as one self-contained HTML file, without scripts."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from flows.analysis import charts
from flows.analysis.ranking import Ranking
from flows.analysis.scores import LEVEL, MIN_SEEDS, chance_of_improvement
from flows.support.wording import number

_MOST_CHARTS = 6


def render(name: str, rankings: Sequence[Ranking], curves: Mapping[str, str]) -> str:
    """`curves` holds each run's learning curve, by run id."""
    pages = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters["number"] = number
    template = pages.from_string(Path(__file__).with_name("report.html").read_text(encoding="utf-8"))
    sections = [_section(ranking, curves, place < _MOST_CHARTS) for place, ranking in enumerate(rankings)]
    now = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
    return template.render(name=name, sections=sections, now=now, level=LEVEL, min_seeds=MIN_SEEDS)


def _section(ranking: Ranking, curves: Mapping[str, str], drawn: bool) -> dict[str, Any]:
    best = [group for group in ranking.groups if group.seeds][: len(charts.COLORS) if drawn else 0]
    own = [[curves[run] for run in group.run_ids] for group in best]
    return {
        "ranking": ranking,
        "colors": charts.COLORS[: len(best)],
        "chart": charts.draw(best, own, ranking.random_return) if best else "",
        "chances": [
            (row.name, [None if row is other else chance_of_improvement(row.returns, other.returns) for other in best])
            for row in best
        ],
    }
