"""A home on a small disk of its own, which fills up or turns read-only. Only these commands can see that disk."""

import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from forks import fork_variables
from pipeline.harness import eventually, need
from pipeline.operations import NAME, market_user

TRAIN = "train", "market.yaml", "--steps", 6400, "--set", "evaluation.every=256", "--json"


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    need(shutil.which("unshare") and shutil.which("nsenter"), "unshare and nsenter")
    user = market_user(tmp_path_factory.mktemp("disk"), new_home=True)
    user.home.mkdir()
    mount = 'mount -t tmpfs -o size=64m tmpfs "$0" && echo mounted && exec cat'
    command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", mount, user.home]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        need(holder.stdout.readline(), "user namespaces")
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        user.prefix = *enter, "env", f"--chdir={user.project}"
        user.env |= fork_variables("forks-on-disk", user.prefix)
        inside = Path(f"/proc/{holder.pid}/root{user.home}")
        yield SimpleNamespace(user=user, inside=inside, filler=inside / "filler")


def fill(disk):
    with disk.filler.open("ab", buffering=0) as file, suppress(OSError):
        while True:
            file.write(bytes(4096))


def query(disk, sql):
    script = "import sqlite3, sys; print(sqlite3.connect(sys.argv[1]).execute(sys.argv[2]).fetchall())"
    command = [*disk.user.prefix, "python", "-P", "-c", script, disk.user.home / "mlflow.db", sql]
    return subprocess.check_output(command, env=disk.user.environ(), text=True).strip()


@pytest.fixture(scope="module")
def story(disk):
    user, seen = disk.user, SimpleNamespace()
    (user.project / "slow").touch()
    command = user.start(*TRAIN)
    try:
        command.wait_for(lambda: command.stderr.count("evaluation") > 2)
        eventually(lambda: fill(disk) or command.process.poll() is not None)
        seen.failed = command.wait(1)
    finally:
        command.process.kill()
        (user.project / "slow").unlink()
    seen.run_id = re.search(r"run (\w{32})", command.stderr)[1]
    fill(disk)
    seen.refused = user.run("resume", seen.run_id, code=1)
    disk.filler.unlink()
    seen.resumed = user.run("resume", seen.run_id, "--json")
    return seen


def test_a_disk_that_fills_up_is_named_and_so_is_the_way_on(story):
    for command in (story.failed, story.refused):
        assert re.search(r"error: the disk of .*données rl is full", command.stderr)
        assert "Traceback" not in command.stderr
    assert f"rlcore resume {story.run_id}" in story.failed.stderr


def test_with_room_again_the_run_goes_on_and_nothing_is_lost(disk, story):
    assert re.search(r"Resuming at step [1-9]", story.resumed.stderr)
    assert query(disk, "select status from runs") == str([("FINISHED",)])
    steps = query(disk, "select step from metrics where key = 'loss/policy' order by step")
    assert steps == str([(step,) for step in range(128, 6401, 128)])
    assert query(disk, "pragma integrity_check") == str([("ok",)])
    assert disk.user.run(*TRAIN, "--name", "undisturbed").json["return_mean"] == story.resumed.json["return_mean"]


def test_a_read_only_home_is_named_by_every_command_that_needs_it(disk, story):
    user = disk.user
    eventually(lambda: not user.processes())
    subprocess.run([*user.prefix, "mount", "-o", "remount,bind,ro", user.home], check=True)
    for arguments in (TRAIN, ["resume", story.run_id, "--steps", 10_000], ["evaluate", NAME], ["up"]):
        refusal = user.run(*arguments, code=2)
        assert re.fullmatch(r"error: cannot write to .*Read-only file system.*RLCORE_HOME.*\n", refusal.stderr)
    assert user.run("check", "market.yaml", "--json").json["seeding_works"]
    assert not user.run("status", "--json").json["running"]
