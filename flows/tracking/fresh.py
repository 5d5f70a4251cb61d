"""Checks that a registered model can be served: it is fetched from the store, and loads and acts in a new process."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from flows.tracking.model import download_model
from flows.tracking.store import is_transient
from rlcore.errors import InputError
from rlcore.policy import Policy

_SECONDS = 300
_ACT = """
import gc; gc.disable()
import json, sys, mlflow.pyfunc, numpy
model = mlflow.pyfunc.load_model(sys.argv[1], suppress_warnings=True)
answer = model.predict({name: numpy.array(column) for name, column in json.load(sys.stdin).items()})
with open("answer.json", "w") as file:
    json.dump({name: column.tolist() for name, column in answer.items()}, file)
"""


def problem_in_fresh_process(uri: str) -> str | None:
    """Why the model cannot be served, or None if it loads and acts as its policy does."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            files = download_model(uri, Path(scratch))
            policy = Policy.load(files.policy)
        except InputError as error:
            if error.__context__ and is_transient(error.__context__):
                raise
            return str(error)
        if not all(np.isfinite(array).all() for array in policy.params.values()):
            return "its weights are not finite"
        example = policy.example()
        command = [sys.executable, "-P", "-c", _ACT, str(files.root.parents[1])]
        given = json.dumps({name: column.tolist() for name, column in example.items()})
        try:
            done = subprocess.run(command, input=given, cwd=scratch, capture_output=True, text=True, timeout=_SECONDS)
        except subprocess.TimeoutExpired:
            return f"it had not acted after {_SECONDS} seconds"
        if done.returncode:
            return (done.stderr.strip().splitlines() or [f"the process ended with code {done.returncode}"])[-1][:500]
        answer = json.loads((Path(scratch) / "answer.json").read_text())
    for name, wanted in policy.predict(example).items():
        if name in answer and policy.actor.samples and name in policy.interface.actions:  # Samples will differ.
            wanted = np.nan_to_num(answer[name])
        if name not in answer or not np.allclose(answer[name], wanted, rtol=1e-4, atol=1e-5):
            return f"its {name!r} is not finite, or differs from its policy's"
    return None
