"""What each part of the library needs, seen from a new process."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from library.kit import policy_for

import rlcore

PACKAGE = Path(rlcore.__file__).parent


def output(code, *options, cwd):
    done = subprocess.run([sys.executable, *options, "-c", code], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_copy_of_the_policy_folder_acts_with_numpy_alone(tmp_path):
    policy = policy_for("Pendulum-v1", "lstm")
    policy.save(tmp_path / "saved")
    shutil.copytree(PACKAGE / "policy", tmp_path / "bundled")
    for part in Path(np.__file__).parents[1].glob("numpy*"):
        (tmp_path / part.name).symlink_to(part)
    code = """
import importlib.util, bundled
assert not any(map(importlib.util.find_spec, ["rlcore", "gymnasium", "tensorflow"]))
policy = bundled.Policy.load("saved")
action, internals = policy.act([1, 0, 0.5], internals={})
print([action.tolist(), internals["actor/0/c"].tolist()])
"""
    action, internals = policy.act([1, 0, 0.5], internals={})
    assert output(code, "-S", "-E", cwd=tmp_path) == [action.tolist(), internals["actor/0/c"].tolist()]


def test_loading_evaluating_and_checking_import_no_tensorflow(tmp_path):
    policy_for("CartPole-v1").save(tmp_path)
    code = f"""
import json, sys, rlcore
bare = list(sys.modules)
rlcore.evaluate(rlcore.Policy.load({str(tmp_path)!r}), "CartPole-v1", 2)
assert rlcore.check("CartPole-v1", 1).driver == "compiled"
print(json.dumps([bare, list(sys.modules)]))
"""
    bare, used = output(code, cwd=PACKAGE.parent)
    assert not {"numpy", "gymnasium"} & set(bare)
    assert {"gymnasium", "tensorflow", "keras", "mlflow", "prefect", "flows"} & set(used) == {"gymnasium"}


def test_keras_is_imported_at_its_first_use():
    code = """
import json, sys, rlcore.trainer
before = "keras" in sys.modules
import tensorflow as tf
from tensorflow.keras.optimizers import Adam
print(json.dumps([before, tf.keras.optimizers.Adam is Adam]))
"""
    assert output(code, cwd=PACKAGE.parent) == [False, True]
