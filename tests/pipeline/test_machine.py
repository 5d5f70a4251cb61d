"""What the machine has room for, and which processes are still there."""

import os
import subprocess
import sys
import threading
import time

import psutil
import pytest

from flows.executors import reservations
from flows.executors.machine import Machine, worker_gpus
from flows.experiment import from_sections
from flows.support.processes import identify
from rlcore import InputError
from rlcore.backend import ram

UNDER_ULIMIT = """
import json, resource, sys, psutil, rlcore

resource.setrlimit(resource.RLIMIT_AS, (8 * 10**9, 8 * 10**9))
for settings in ({"type": "dqn", "memory": {"capacity": 4 * 10**8}}, {"network": {"hidden": [16384, 16384]}}):
    before = psutil.Process().memory_info().rss
    try:
        rlcore.Trainer("CartPole-v1", settings)
    except rlcore.InputError as error:
        print(error, psutil.Process().memory_info().rss - before < 5e8)
"""
AN_INVALID_REQUEST = """
from multiprocessing import Pipe
from flows.executors.local import _Worker
from flows.executors.base import RunRequest

stop_pipe, running = Pipe(duplex=False)
worker = _Worker("", 1, stop_pipe)
print(worker.execute(RunRequest("key", "label", {"name": "invalid"}), print).status)
worker.kill()
"""


def test_a_step_of_the_clock_ends_no_process_and_revives_none(monkeypatch):
    with subprocess.Popen(["sleep", "60"]) as child:
        living, booted = identify(child.pid), psutil.boot_time()
        for step in (3, -3600):
            monkeypatch.setattr(psutil._pslinux, "boot_time", lambda step=step: booted + step)
            assert living.is_alive() and living in identify().descendants()
        assert not type(living)(living.pid, living.started + 1, boot=living.boot).is_alive()
        child.kill()
    assert not living.is_alive()


def test_a_card_that_tensorflow_cannot_use_does_not_hold_the_runs_back(tmp_path, monkeypatch, regular):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-1234\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    for name, value in regular.environ(PATH=f"{tmp_path}{os.pathsep}{os.defpath}").items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-1234")
    gpus = Machine.this().gpus
    assert worker_gpus(from_sections({"environment": "Taxi-v4"}), Machine(4, gpus, 1e11)) == [""] * 4


@pytest.mark.parametrize(
    ("line", "folder", "files"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "inactive_file")),
        ("4:memory:/docker/abc", "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")),
    ],
)
def test_a_containers_memory_limit_is_seen(line, folder, files, tmp_path, monkeypatch):
    (tmp_path / folder).mkdir()
    contents = {"own": line, files[0]: "500000000", files[1]: "300000000", "memory.stat": f"{files[2]} 100000000"}
    for name, text in contents.items():
        (tmp_path / folder / name).write_text(f"{text}\n")
    monkeypatch.setattr(ram, "_GROUPS", tmp_path)
    monkeypatch.setattr(ram, "_OWN_GROUPS", tmp_path / folder / "own")
    assert Machine.this().free_bytes == 3e8
    with pytest.raises(InputError, match=r"needs 1\.0 GB, but 0\.3 GB are free under the container's limit of 0\.5 GB"):
        ram.require_room("It", 10**9, "")


def test_what_exceeds_ulimit_is_refused_before_it_is_allocated(regular):
    memory, network = regular.python(UNDER_ULIMIT).splitlines()
    for line, what in ((memory, "The replay buffer"), (network, "The network with its optimiser")):
        assert line.startswith(f"{what} needs ") and "limit of 8.0 GB that `ulimit -v` sets" in line
        assert line.endswith("True") and "GPU" not in line


def test_a_worker_imports_no_file_of_the_users_in_place_of_a_standard_module(regular):
    (regular.project / "signal.py").write_text("open('imported', 'w')")
    assert regular.python(AN_INVALID_REQUEST) == "failed\n"
    assert not (regular.project / "imported").exists()


def test_two_commands_share_the_cores_and_one_that_is_killed_frees_its_own():
    hold = "from flows.executors.reservations import reserving as r\n"
    hold += "with r({'cores': 1}, {'cores': 2}, bool): print(flush=True); input()"
    running, most = [], []

    def run():
        with reservations.reserving({"cores": 1}, {"cores": 2}, lambda: False):
            running.append(1)
            time.sleep(0.5)
            most.append(len(running))
            running.pop()

    def most_at_a_time():
        most.clear()
        threads = [threading.Thread(target=run) for _ in range(3)]
        for action in (threading.Thread.start, threading.Thread.join):
            list(map(action, threads))
        return max(most)

    with subprocess.Popen([sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        assert most_at_a_time() == 1
        other.kill()
    assert most_at_a_time() == 2
