"""The Python examples of the docs run as they are written."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["python.md", "networks.md"])
def test_the_examples_of_a_page_train_an_agent(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in re.findall(r"^```python\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE):
        exec(compile(example, page, "exec"), names)
    with names["trainer"] as trainer:
        assert trainer.steps == trainer.budget
        assert trainer.updates > 0


def test_the_tensorforce_script_of_the_manual_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in re.findall(
        r"^```python\n(.*?)^```", (DOCS / "tensorforce.md").read_text(), re.DOTALL | re.MULTILINE
    ):
        exec(compile(example, "tensorforce.md", "exec"), names)
    assert names["agent"].updates > 0 and min(names["runner"].episode_returns) >= 18
