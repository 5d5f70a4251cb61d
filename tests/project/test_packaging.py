import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import rlcore

pytestmark = pytest.mark.quick

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]


def test_every_dependency_has_an_exact_version_within_its_range():
    lines = (ROOT / "constraints.txt").read_text("utf-8").splitlines()
    pins = {}
    for pin in (Requirement(line) for line in lines if not line.startswith("#")):
        (exact,) = pin.specifier
        assert exact.operator == "==" and pin.url is None
        pins.setdefault(canonicalize_name(pin.name), []).append(exact.version)
    for group in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()):
        for needed in map(Requirement, group):
            if needed.name != "rlcore":
                assert all(version in needed.specifier for version in pins[canonicalize_name(needed.name)])


def test_the_wheel_holds_both_packages_with_their_data(tmp_path):
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(command, check=True)
    with zipfile.ZipFile(tmp_path / f"rlcore-{rlcore.__version__}-py3-none-any.whl") as wheel:
        names = set(wheel.namelist())
    presets = {f"rlcore/presets/{file.name}" for file in ROOT.glob("rlcore/presets/*.yaml")}
    assert names >= presets | {"rlcore/presets/ppo.yaml", "rlcore/py.typed", "flows/analysis/templates/evidence.html"}
    assert "flows/operations/supervisord.conf" in names
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"rlcore", "flows"}
