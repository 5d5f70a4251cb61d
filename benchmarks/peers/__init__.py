"""Other libraries, each in a virtual environment of its own. The scripts here run in those."""

import os
import subprocess
import venv
from functools import cache
from pathlib import Path

PEERS = Path(__file__).parent
NAMES = {"sb3": "Stable-Baselines3", "sb3-contrib": "sb3-contrib", "sbx": "SBX", "rejax": "Rejax"}
FOLDER = Path(".venv-peers")


@cache
def peer_python(peer: str, folder: Path) -> Path:
    """Installs the peer from PyPI on first use. For a GPU, add CUDA builds of JAX there yourself."""
    name = peer.removesuffix("-contrib")
    python = folder / name / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    wanted, installed = (PEERS / f"{name}.txt").read_text(), folder / name / "installed.txt"
    if not (installed.exists() and installed.read_text() == wanted):
        venv.create(folder / name, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", PEERS / f"{name}.txt"], check=True, stdout=2)
        installed.write_text(wanted)
    return python
