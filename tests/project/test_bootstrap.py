"""run.py, in a copy of the checkout and with the installer replaced, so that nothing is downloaded."""

import importlib.util
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.quick

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def run(tmp_path, monkeypatch):
    checkout = tmp_path / "my checkout é"
    checkout.mkdir()
    for name in ("run.py", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, checkout)
    monkeypatch.delenv("RLCORE_VENV", raising=False)
    monkeypatch.delenv("RLCORE_EXTRAS", raising=False)
    spec = importlib.util.spec_from_file_location("run", checkout / "run.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

    create = module.succeeds
    module.succeeds = lambda *command: "venv" not in command or create(*command, "--without-pip")
    module.installs = []
    module.install = lambda python, extras: module.installs.append(extras)
    return module


def test_it_installs_once_and_again_for_new_extras_or_versions(run):
    venv = run.ROOT / ".venv"
    for extras in ({"examples"}, {"examples"}, {"dev"}, {"examples"}):
        assert run.prepare(venv, extras).exists()
    assert run.installs == [{"examples"}, {"examples", "dev"}]
    (run.ROOT / "constraints.txt").write_text("numpy==2.4.0")
    run.prepare(venv, {"examples"})
    assert run.installs[2:] == [{"examples", "dev"}]


def test_a_failed_installation_is_tried_again(run):
    install, run.install = run.install, lambda *_: run.fail("no network")
    with pytest.raises(SystemExit):
        run.prepare(run.ROOT / ".venv", {"examples"})
    run.install = install
    run.prepare(run.ROOT / ".venv", {"examples"})
    assert run.installs == [{"examples"}]


def test_a_folder_with_other_content_is_left_alone(run, capsys):
    before = sorted(run.ROOT.iterdir())
    with pytest.raises(SystemExit, match="2"):
        run.prepare(run.ROOT, set())
    assert "RLCORE_VENV" in capsys.readouterr().err
    assert sorted(run.ROOT.iterdir()) == before


@pytest.mark.parametrize(
    ("ending", "code"),
    [("exit(3)", 3), ("os.kill(os.getpid(), 15)", -signal.SIGTERM)],
    ids=["exit", "signal"],
)
def test_output_and_the_way_a_command_ends_pass_through(run, ending, code):
    run.prepare(run.ROOT / ".venv", {"examples", "dev"})
    command = [sys.executable, run.__file__, "python", "-uc", f"import os; print('{{}}'); {ending}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (code, "{}\n", "")


def test_an_unsupported_python_is_told_which_ones_work(run, capsys):
    run.SUPPORTED = ()
    with pytest.raises(SystemExit, match="2"):
        run.main(["train"])
    assert "needs Python 3.11, 3.12 or 3.13" in capsys.readouterr().err


def test_uv_gets_pips_index_and_certificates_or_is_not_used(run):
    config = ":env:.index-url='file:///new'\nglobal.index-url='file:///old'\ninstall.cert='/my ca.pem'"
    variables = run.uv_environment(config + "\nglobal.find-links='\\n/a\\n/b'")
    assert (variables["UV_INDEX_URL"], variables["SSL_CERT_FILE"]) == ("file:///new", "/my ca.pem")
    assert variables["UV_FIND_LINKS"] == "/a,/b"
    assert run.uv_environment(config + "\nglobal.no-index='true'") is None
