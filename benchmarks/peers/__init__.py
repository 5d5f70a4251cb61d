"""The other libraries (peers) that rlcore is compared with.

Each is installed from PyPI in a virtual environment of its own, in which the scripts of this folder run.
"""

import json
import os
import subprocess
import venv
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

from benchmarks.jobs import Job
from benchmarks.pinned import run_pinned

PEERS = Path(__file__).parent
NAMES = {"sb3": "Stable-Baselines3", "sb3-contrib": "sb3-contrib", "sbx": "SBX", "rejax": "Rejax", "rltools": "RLtools"}
_SCRIPTS = {"rejax": "rejax_ppo.py", "rltools": "rltools_sac.py"}
FOLDER = Path(".venv-peers")
_TRIAL_SHARE = 0.1


@cache
def peer_python(peer: str, folder: Path) -> Path:
    """The peer's Python, in a virtual environment made on first use. For a GPU, add JAX's CUDA build yourself."""
    name = peer.removesuffix("-contrib")
    python = folder / name / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    wanted, installed = (PEERS / f"{name}.txt").read_text(), folder / name / "installed.txt"
    if not (installed.exists() and installed.read_text() == wanted):
        venv.create(folder / name, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", PEERS / f"{name}.txt"], check=True, stdout=2)
        installed.write_text(wanted)
    return python


def run_peer(peer: str, job: Job, seed: int, cores: int, folder: Path, device: str = "cpu") -> dict[str, float]:
    script = PEERS / _SCRIPTS.get(peer, "sb3.py")
    command = [peer_python(peer, folder), script, peer, json.dumps(asdict(job)), seed, device, cores]
    return run_pinned(command, {"JAX_PLATFORMS": "cuda" if device == "gpu" else "cpu"}, cores)


def best_cores(peer: str, job: Job, folder: Path, device: str = "cpu") -> int:
    """The number of cores to give the peer: one or all, whichever is faster in a short trial."""
    trial = replace(job, steps=round(job.steps * _TRIAL_SHARE), episodes=1)
    return min({1, os.cpu_count() or 1}, key=lambda cores: run_peer(peer, trial, 0, cores, folder, device)["seconds"])
