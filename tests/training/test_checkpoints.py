"""Checkpoints that are damaged, foreign or interrupted."""

import json
import resource
import subprocess
import sys

import environments
import pytest
from agents import ROLLOUT, differences, flat_state, make, make_probe

import rlcore


@pytest.fixture
def trainer():
    trainer = make_probe("Probe")
    trainer.run(ROLLOUT)
    return trainer


@pytest.fixture
def folder(trainer, tmp_path):
    trainer.save(tmp_path / "saved")
    return tmp_path / "saved"


def edit(folder, *keys, value):
    file = folder / "checkpoint.json"
    data = part = json.loads(file.read_text())
    data.pop("sha256", None)
    for key in keys[:-1]:
        part = part[key]
    part[keys[-1]] = value
    file.write_text(json.dumps(data))


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (["version"], 99, "format version 99, which is newer"),
        (["counters", "rollouts"], "many", "damaged"),
        (["settings", "agent", "network", "hidden"], [8], r"does not fit this agent: .* has shape"),
        (["settings", "environment", "count"], 4, r"does not fit this agent: .* has shape"),
    ],
)
def test_a_checkpoint_that_is_too_new_or_inconsistent_says_so(folder, keys, value, message):
    edit(folder, *keys, value=value)
    with pytest.raises(rlcore.CheckpointError, match=message):
        rlcore.Trainer.load(folder, environments.Probe)


@pytest.mark.parametrize("pattern", ["*.json", "*.npz"])
@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_a_cut_off_file_is_named(folder, pattern, share):
    (file,) = folder.glob(pattern)
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    with pytest.raises(rlcore.CheckpointError, match=f"{file.name} is cut off"):
        rlcore.Trainer.load(folder, environments.Probe)


def test_an_environment_with_other_specs_is_refused(folder):
    with pytest.raises(rlcore.CheckpointError, match="other specs: its action 'action' is int of 2 values"):
        rlcore.Trainer.load(folder, lambda action: environments.Probe("float"))


def test_an_environment_that_has_no_name_must_be_passed(folder):
    with pytest.raises(rlcore.CheckpointError, match=r"trained on <Probe>\. Pass it"):
        rlcore.Trainer.load(folder)


@pytest.mark.parametrize("form", ["planted:Env", "planted:CartPole-v1", "planted.py:Env", "wrapper"])
def test_code_that_only_the_folder_names_runs_only_on_trust(folder, form, tmp_path, monkeypatch):
    marker = tmp_path / "imported"
    (tmp_path / "planted.py").write_text(
        f"open({str(marker)!r}, 'w').close()\nfrom environments import Probe as Env\nfrom gymnasium import Wrapper\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "planted", raising=False)
    given = environments.Probe if form == "wrapper" else None
    key, value = ("wrappers", ["planted:Wrapper"]) if given else ("id", form)
    edit(folder, "settings", "environment", key, value=value)
    with pytest.raises(rlcore.CheckpointError, match=r"names .*planted.*trust=True"):
        rlcore.Trainer.load(folder, given)
    if not given:
        assert rlcore.Trainer.load(folder, environments.Probe).steps == ROLLOUT
    assert not marker.exists()
    if "CartPole" not in form:
        assert rlcore.Trainer.load(folder, given, trust=True).steps == ROLLOUT
        assert marker.exists()


def test_a_run_of_ones_own_finds_its_environment_file_from_another_folder(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("from environments import Probe\n")
    monkeypatch.chdir(tmp_path)
    make("mine.py:Probe").save("saved")
    monkeypatch.chdir("saved")
    assert rlcore.Trainer.load(".", trust=True).settings.environment.id == "mine.py:Probe"


def test_a_full_disk_leaves_the_previous_checkpoint(trainer, folder):
    before, files = flat_state(trainer), sorted(folder.iterdir())
    trainer.run(ROLLOUT)
    limits, size = resource.getrlimit(resource.RLIMIT_FSIZE), max(file.stat().st_size for file in files)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            trainer.save(folder)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(folder.iterdir()) == files
    assert not differences(flat_state(rlcore.Trainer.load(folder, environments.Probe)), before)


KILLED_SAVES = """
import itertools, os, shutil, signal, sys
from rlcore.training import checkpoint

old, new, results = sys.argv[1:]
saving = checkpoint.load_checkpoint(new)
for moment in itertools.count():
    folder = shutil.copytree(old, f"{results}/{moment:04}")
    if not os.fork():
        calls = itertools.count()

        def watch(frame, event, function):
            touches_files = event == "c_return" and function.__name__ in ("open", "write", "fsync", "replace", "unlink")
            if touches_files and next(calls) == moment:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.setprofile(watch)
        checkpoint.save_checkpoint(folder, saving)
        os._exit(0)
    if (code := os.waitstatus_to_exitcode(os.wait()[1])) != -signal.SIGKILL:
        sys.exit(code)
"""


def test_a_kill_at_any_moment_of_a_save_leaves_a_whole_checkpoint(trainer, folder, tmp_path):
    states = {trainer.steps: flat_state(trainer)}
    trainer.run(ROLLOUT)
    trainer.save(tmp_path / "new")
    states[trainer.steps] = flat_state(trainer)
    subprocess.run([sys.executable, "-c", KILLED_SAVES, folder, tmp_path / "new", tmp_path / "killed"], check=True)

    results, steps = sorted((tmp_path / "killed").iterdir()), []
    for result in results:
        loaded = rlcore.Trainer.load(result, environments.Probe)
        assert not differences(flat_state(loaded), states[loaded.steps])
        steps.append(loaded.steps)
    assert steps == sorted(steps)
    assert steps.count(ROLLOUT) > 10, "killed before the new one took its place"
    assert steps.count(2 * ROLLOUT) > 1, "and after"

    assert len(list(results[5].iterdir())) > 2
    trainer.save(results[5])
    assert len(list(results[5].iterdir())) == 2, "the next save clears up"


def test_a_folder_that_only_the_checkpoint_names_is_not_written_to(folder, tmp_path, caplog):
    edit(folder, "settings", "training", "recorder", value={"folder": str(tmp_path / "elsewhere")})
    with rlcore.Trainer.load(folder, environments.Probe) as loaded:
        loaded.run(ROLLOUT)
    assert list(tmp_path.iterdir()) == [folder] and "trust=True" in caplog.text


def test_other_bounds_of_an_action_get_a_notice(tmp_path, caplog):
    make("Pendulum-v1").save_best(tmp_path)
    make("Pendulum-v1").warm_start(tmp_path)
    assert not caplog.messages
    make("Pendulum-v1", section={"action_range": [0, 1]}).warm_start(tmp_path)
    assert "'action' have changed, from float[1] in [-2, 2] to float[1] in [0, 1]" in caplog.text
