import re
import runpy
from pathlib import Path

import pytest

from flows.experiment import load_experiment
from flows.experiment.reading import read_text
from rlcore.config import AGENTS, Settings, resolve
from rlcore.config.fields import is_model, keys

pytestmark = pytest.mark.quick

ROOT = Path(__file__).resolve().parents[2]


def test_the_settings_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/settings_reference.py"))
    fix = "run `python run.py python scripts/settings_reference.py`"
    assert script["PAGE"].read_text("utf-8") == script["page"](), fix


def test_the_settings_reference_states_every_key_of_every_agent_and_links_to_its_own_headings():
    page = (ROOT / "docs/settings.md").read_text("utf-8")
    for model in AGENTS.values():
        wanted = {key for key, field in keys(model).items() if not is_model(field.annotation)} - {"type"}
        assert wanted <= set(re.findall(r"^\| `agent\.(\S+)`", page, re.MULTILINE))
    assert page.count("| `agent.discount`") == 1
    headings = {re.sub(r"[, ]+", "-", text.lower()) for text in re.findall(r"^#+ (.*)", page, re.MULTILINE)}
    assert set(re.findall(r"\(#(.*?)\)", page)) <= headings


def test_a_setting_whose_default_an_agent_changes_keeps_its_description():
    assert all(field.description for field in AGENTS["rainbow"].model_fields.values() if not is_model(field.annotation))


def test_the_settings_reference_lists_tensorforces_settings_after_the_others():
    page = (ROOT / "docs/settings.md").read_text("utf-8").partition("### On-policy agents")[2]
    assert page.index("`agent.initial_log_std`") < page.index("Tensorforce") < page.index("`agent.update_episodes`")


def test_the_examples_of_networks_resolve():
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/networks.md").read_text("utf-8"), re.DOTALL)
    agent = resolve(Settings, {"environment": "A-v0", "agent": "ppo"}, *map(read_text, examples)).agent
    assert agent.preprocessing and agent.network.branches and agent.network.layers


def test_the_example_files_in_the_manual_load(tmp_path):
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/experiments.md").read_text("utf-8"), re.DOTALL)
    assert examples
    for example in examples:
        (tmp_path / "example.yaml").write_text(example, encoding="utf-8")
        assert load_experiment(str(tmp_path / "example.yaml")).environment.id in example
