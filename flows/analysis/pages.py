"""Renders the HTML pages, which are self-contained and have no scripts. Users' text is escaped."""

from datetime import UTC, datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from flows.support.wording import number, span

COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b4c9a", "#555555")
"""One for each line of a chart. They stay distinct with the common kinds of colour blindness."""


def render_page(template: str, **values: Any) -> str:
    loader = PackageLoader("flows.analysis", "templates")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters |= {"number": number, "span": span}
    return pages.get_template(template).render(now=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"), **values)
