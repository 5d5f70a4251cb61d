"""The manual's links lead somewhere, and its commands and examples are ones that exist."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from flows.cli import app
from flows.experiment import parse_overrides

pytestmark = pytest.mark.quick

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = typer.main.get_command(app).commands
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", re.sub(r"`.*?`", "", prose(page))):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"


def test_the_readme_lists_every_page_and_the_manual_every_command():
    assert all(f"({page.relative_to(ROOT)})" in prose(PAGES[0]) for page in PAGES[1:])
    assert [name for name in COMMANDS if not any(re.search(f"`(rlcore )?{name}[ `]", prose(p)) for p in PAGES)] == []


def test_every_command_in_a_block_parses():
    lines = [line for page in PAGES for line in re.findall(r"^rlcore [a-z].*", page.read_text("utf-8"), re.MULTILINE)]
    commands = [shlex.split(line.removesuffix("&"), comments=True)[1:] for line in lines if line.split()[1] in COMMANDS]
    assert len(commands) > 30
    for name, *arguments in commands:
        parse_overrides(COMMANDS[name].make_context(name, arguments).params.get("assignments") or ())


@every_page
def test_benchmarks_that_a_page_names_exist(page):
    for name in re.findall(r"benchmarks\.([a-z_]+)", page.read_text("utf-8")):
        assert name == "md" or (ROOT / f"benchmarks/{name}.py").exists()
