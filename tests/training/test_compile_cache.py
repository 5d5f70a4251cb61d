"""Traces and machine code that one process leaves for the next."""

import json
import os
import subprocess
import sys
import zipfile
from collections import Counter

import pytest
from forks import fork_variables

from rlcore.backend import compile_cache, functions
from rlcore.backend.functions import Function
from rlcore.ops import tf

PROGRAM = """
import hashlib, json, sys
from rlcore import Trainer
from rlcore.algorithms import ppo
from rlcore.ops import optimizers, tf

exec(sys.argv[1])
trainer = Trainer("CartPole-v1", "ppo", 512, batch_size=64, epochs=2, learning_rate=float(sys.argv[2]))
reports = []
trainer.run(on_progress=reports.append)
weights = trainer._core.arrays(sorted(trainer._core.state))
digest = hashlib.sha256(b"".join(map(bytes, map(memoryview, weights.values())))).hexdigest()
traces = trainer._core._fused.run.traced.experimental_get_tracing_count()
print(json.dumps({"learned": [digest, reports[-1].metrics["loss/value"]], "traces": traces}))
"""


def start(home, first="", rate=0.001, cache="on"):
    env = os.environ | fork_variables() | {"RLCORE_HOME": str(home), "RLCORE_COMPILE_CACHE": cache}
    return subprocess.Popen([sys.executable, "-c", PROGRAM, first, str(rate)], env=env, stdout=subprocess.PIPE)


def result(process):
    return json.loads(process.communicate()[0])


def test_later_processes_neither_trace_nor_compile_learn_the_same_and_heal_a_damaged_entry(tmp_path):
    (expected,) = {tuple(result(each)["learned"]) for each in [start(tmp_path, cache=x) for x in ("on", "on", "off")]}
    written = {entry: entry.stat().st_ino for entry in (tmp_path / "compiled").iterdir()}
    assert len(written) == 2
    unrelated = "for _ in range(3): tf.function(lambda x: x + 1)(tf.zeros(2))"
    assert result(start(tmp_path, unrelated)) == {"learned": list(expected), "traces": 0}
    other_rate = result(start(tmp_path, rate=0.002))
    assert other_rate["learned"] != list(expected) and other_rate["traces"] == 0
    assert {entry: entry.stat().st_ino for entry in (tmp_path / "compiled").iterdir()} == written

    for entry in written:
        damaged = bytearray(entry.read_bytes())
        damaged[len(damaged) // 2] ^= 1
        entry.write_bytes(damaged)
    assert result(start(tmp_path)) == {"learned": list(expected), "traces": 1}
    for entry in written:
        with zipfile.ZipFile(entry) as archive:
            assert archive.testzip() is None

    # A program that changes rlcore's code gets what it has asked for, and not the cached trace.
    patches = "ppo.standardize = lambda x, valid: x", "optimizers.RULES['adam'] = optimizers.sgd"
    for patched in [start(tmp_path, patch) for patch in patches]:
        assert result(patched)["learned"] != list(expected)


@pytest.mark.quick
def test_tensorflow_still_names_traced_functions_by_the_counter_that_rlcore_replaces(monkeypatch):
    def loop_with_gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            (y,) = tf.while_loop(lambda y: y < 9, lambda y: [tf.cond(y < 2, lambda: 2 * y, lambda: y * y)], [x])
        return {"gradient": tape.gradient(y, x)}

    def traced_as_in_a_new_process():
        monkeypatch.setattr(functions, "_trace_counts", Counter())
        return Function(loop_with_gradient, xla=False).trace(tf.ones(())).library

    first = traced_as_in_a_new_process()
    tf.function(lambda x: x + 1).get_concrete_function(tf.ones(()))  # This advances TensorFlow's own counter.
    assert traced_as_in_a_new_process() == first, (
        f"TensorFlow {tf.__version__} no longer takes all its names from `ops.uid`, so the compile cache would miss. "
        "Adapt `_stable_names` in rlcore/backend/functions.py, or keep the upper pin on tensorflow."
    )


def call(factor):
    return Function(lambda x: {"y": x * factor}, xla=True)(tf.ones(()))["y"].numpy()


def test_a_cache_that_cannot_be_written_or_is_off_costs_only_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RLCORE_HOME", str(tmp_path))
    (tmp_path / "file").touch()
    for factor, setting in enumerate(["file/below", "off"]):
        monkeypatch.setenv("RLCORE_COMPILE_CACHE", setting)
        assert call(factor) == factor
    assert [file.name for file in tmp_path.iterdir()] == ["file"]


def test_the_cache_keeps_its_latest_entries_and_other_peoples_files(tmp_path, monkeypatch):
    monkeypatch.setenv("RLCORE_COMPILE_CACHE", str(tmp_path))
    monkeypatch.setattr(compile_cache, "MAX_ENTRIES", 2)
    (tmp_path / "thesis.zip").touch()
    assert [call(factor) for factor in (2, 3, 4)] == [2, 3, 4]
    assert len(list(tmp_path.iterdir())) == 3 and (tmp_path / "thesis.zip").exists()
    assert tf.io.gfile.glob("ram://rlcore/*") == []
