"""Machine code that one process leaves for the next."""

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
from rlcore.ops import tf

for _ in range(int(sys.argv[1])):  # Whatever a process has done before makes no difference.
    tf.function(lambda x: x + 1)(tf.zeros(2))
trainer = Trainer("CartPole-v1", "ppo", 512, batch_size=64, epochs=2, learning_rate=float(sys.argv[2]))
trainer.run()
weights = trainer._core.arrays(sorted(trainer._core.state))
print(json.dumps(hashlib.sha256(b"".join(map(bytes, map(memoryview, weights.values())))).hexdigest()))
"""


def start(home, before=0, rate=0.001):
    env = os.environ | fork_variables() | {"RLCORE_HOME": str(home), "RLCORE_COMPILE_CACHE": "on"}
    return subprocess.Popen([sys.executable, "-c", PROGRAM, str(before), str(rate)], env=env, stdout=subprocess.PIPE)


def weights(process):
    return json.loads(process.communicate()[0])


def test_later_processes_reuse_the_code_learn_the_same_and_heal_a_damaged_entry(tmp_path):
    (expected,) = {weights(process) for process in [start(tmp_path), start(tmp_path)]}
    (entry,) = (tmp_path / "compiled").iterdir()
    written = entry.stat().st_ino
    assert weights(start(tmp_path, before=3)) == expected != weights(start(tmp_path, rate=0.002))
    assert [file.stat().st_ino for file in entry.parent.iterdir()] == [written], "nothing was compiled"

    damaged = bytearray(entry.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    entry.write_bytes(damaged)
    assert weights(start(tmp_path)) == expected
    with zipfile.ZipFile(entry) as archive:
        assert archive.testzip() is None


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
