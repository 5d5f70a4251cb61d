"""A compiled training step gives the same results under JAX, which is how a GPU without TensorFlow can check it."""

import os
import subprocess
import sys

import numpy as np
from pipeline.harness import need

from benchmarks import export_steps


def test_an_exported_step_repeats_its_results_under_jax_and_a_wrong_result_is_found(tmp_path, monkeypatch):
    python = need(os.environ.get("RLCORE_TEST_JAX"), "RLCORE_TEST_JAX, a Python that has JAX")
    monkeypatch.setattr(sys, "argv", ["export_steps", str(tmp_path), "dqn"])
    export_steps.main()

    def run():
        return subprocess.run([python, tmp_path / "run_steps.py", "--rollouts", "2"], capture_output=True, text=True)

    assert (right := run()).returncode == 0 and "| dqn | cpu |" in right.stdout, right.stderr
    results = dict(np.load(file := tmp_path / "dqn" / "results.npz"))
    np.savez(file, **results | {"actor/1/kernel": 1.1 * results["actor/1/kernel"]})
    assert (wrong := run()).returncode == 1 and "(actor) | yes" in wrong.stdout
