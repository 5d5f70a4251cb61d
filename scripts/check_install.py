"""Installs rlcore outside the checkout, as a user would, and runs the main job there.

    python scripts/check_install.py wheel
    python scripts/check_install.py git --python python3.13

`wheel` builds the working tree. `git` installs the last commit from a local git URL.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RESULT_KEYS = {"run_id", "model_uri", "steps", "return_mean", "train_seconds", "driver", "device"}


def run(*command: str | Path, folder: Path) -> str:
    """The standard output of a command that sees none of the caller's packages, data or servers."""
    foreign = ("MLFLOW_", "PREFECT_", "RLCORE_", "PYTHONPATH", "VIRTUAL_ENV")
    env = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    env["RLCORE_HOME"] = str(folder / "home")
    print("+", *command, file=sys.stderr, flush=True)
    result = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True)
    if result.returncode:
        raise SystemExit(f"{result.stdout}\nThe command above ended with exit code {result.returncode}.")
    return result.stdout


def check(source: str, interpreter: str, constrained: bool, folder: Path) -> dict[str, object]:
    """Install into `folder`, train there, and return what the command reported."""
    run(interpreter, "-m", "venv", "venv", folder=folder)
    scripts = folder / "venv" / ("Scripts" if sys.platform == "win32" else "bin")
    pip = (scripts / "python", "-m", "pip", "--quiet")
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", "dist", ROOT, folder=folder)
        requirement = str(next(folder.glob("dist/*.whl")))
    else:
        requirement = f"git+{ROOT.as_uri()}"
    constraints = ["--constraint", str(ROOT / "constraints.txt")] if constrained else []
    run(*pip, "install", *constraints, requirement, folder=folder)

    result: dict[str, object] = json.loads(run(scripts / "rlcore", "train", "CartPole-v1", "--json", folder=folder))
    if missing := RESULT_KEYS - result.keys():
        raise SystemExit(f"The result lacks {', '.join(sorted(missing))}: {result}")
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", choices=["wheel", "git"])
    parser.add_argument("--python", default=sys.executable, help="the interpreter to install for")
    parser.add_argument("--latest", action="store_true", help="take the newest versions, not constraints.txt")
    options = parser.parse_args()
    interpreter = str(Path(options.python).absolute()) if os.sep in options.python else options.python
    with tempfile.TemporaryDirectory(prefix="rlcore-install-") as folder:
        print(json.dumps(check(options.source, interpreter, not options.latest, Path(folder)), indent=2))


if __name__ == "__main__":
    main()
