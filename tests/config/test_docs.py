import re
import runpy
from pathlib import Path

from flows.experiment import load_experiment

ROOT = Path(__file__).resolve().parents[2]


def test_the_settings_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/settings_reference.py"))
    fix = "run `python run.py python scripts/settings_reference.py`"
    assert script["PAGE"].read_text("utf-8") == script["page"](), fix


def test_the_example_files_in_the_manual_load(tmp_path):
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/experiments.md").read_text("utf-8"), re.DOTALL)
    assert examples
    for example in examples:
        (tmp_path / "example.yaml").write_text(example, encoding="utf-8")
        assert load_experiment(str(tmp_path / "example.yaml")).environment.id in example
