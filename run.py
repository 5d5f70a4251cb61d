#!/usr/bin/env python3
"""Runs rlcore from this checkout, and first installs what that needs into .venv.

    python run.py train CartPole-v1     any rlcore command
    python run.py test [ARGS]           pytest
    python run.py python [ARGS]         Python with the development tools, as in `python -m ruff check`

RLCORE_VENV names another folder than .venv. RLCORE_EXTRAS adds extras, as in `gpu,mujoco`.
"""

# Only the standard library, and syntax that old versions can read far enough to be told that they are old.
from __future__ import annotations

import ast
import hashlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import IO, NoReturn

ROOT = Path(__file__).resolve().parent
SUPPORTED = ((3, 11), (3, 12), (3, 13))
SCRIPTS, PYTHON = ("Scripts", "python.exe") if sys.platform == "win32" else ("bin", "python")
# uv does not read pip's settings. It is told these, and PIP_ONLY ones leave the work to pip.
UV_VARIABLES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "cert": "SSL_CERT_FILE",
    "timeout": "UV_HTTP_TIMEOUT",
    "default-timeout": "UV_HTTP_TIMEOUT",
}
PIP_ONLY = {
    "no-index",
    "proxy",
    "client-cert",
    "trusted-host",
    "keyring-provider",
    "no-binary",
    "only-binary",
}


def say(message: str) -> None:
    print(f"run.py: {message}", file=sys.stderr, flush=True)


def fail(message: str, code: int = 1) -> NoReturn:
    say(message)
    raise SystemExit(code)


def succeeds(*command: str | Path, env: dict[str, str] | None = None) -> bool:
    """Run a set-up step, leaving standard input and output to the real command."""
    with subprocess.Popen(command, cwd=ROOT, env=env, stdin=subprocess.DEVNULL, stdout=sys.stderr) as process:
        try:
            return process.wait() == 0
        finally:
            process.terminate()


def uv_environment(pip_config: str) -> dict[str, str] | None:
    """Variables that give uv the settings that `pip config list` printed, or None if it cannot have them."""
    listed = dict(line.split("=", 1) for line in pip_config.splitlines() if "=" in line)
    settings = {
        key[len(section) :]: ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")
        for key, value in listed.items()
        if key.startswith(section)
    }
    if PIP_ONLY & set(settings):
        return None
    variables = {"UV_SYSTEM_CERTS": "1", "UV_INDEX_STRATEGY": "unsafe-best-match"}  # Both as pip does.
    for name in UV_VARIABLES.keys() & settings.keys():
        separator = "," if name == "find-links" else " "
        values = [settings[name]] if name == "cert" else settings[name].split()
        variables[UV_VARIABLES[name]] = separator.join(values)
    return variables


def install(python: Path, extras: set[str]) -> None:
    """Install the checkout in editable mode: with uv, which is several times faster, or else with pip."""
    pip = (str(python), "-m", "pip")
    held = ("--constraint", "constraints.txt")
    project = ("--editable", f".[{','.join(sorted(extras))}]")
    config = subprocess.run([*pip, "config", "list"], capture_output=True, text=True)
    variables = uv_environment(config.stdout) if config.returncode == 0 else None
    if variables is not None and succeeds(*pip, "install", "--quiet", *held, "uv"):
        uv = (str(python), "-m", "uv", "pip", "install", "--python", str(python), "--compile-bytecode")
        if succeeds(*uv, "--quiet", *held, *project, env={**os.environ, **variables}):
            return
        say("uv did not succeed; trying pip")
    if not succeeds(*pip, "install", *held, *project):
        fail("the installation failed; the reason is above. Run the same command to try again")


def lock(file: IO[str]) -> None:
    """Wait until no other run.py is setting up. Closing `file` frees the lock."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX)


def prepare(venv: Path, extras: set[str]) -> Path:
    """The Python of a virtual environment that is up to date and has `extras`."""
    python, stamp = venv / SCRIPTS / PYTHON, venv / "rlcore-installed.json"
    venv.mkdir(parents=True, exist_ok=True)
    if any(venv.iterdir()) and not (stamp.exists() or (venv / "pyvenv.cfg").exists()):
        fail(f"{venv} is neither empty nor a virtual environment; set RLCORE_VENV to another folder", 2)
    inputs = [os.fsencode(ROOT), os.fsencode(venv)]
    inputs += [(ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt")]
    digest = hashlib.sha256(b"\0".join(inputs)).hexdigest()

    with stamp.open("a+", encoding="utf-8") as file:
        lock(file)
        file.seek(0)
        installed = json.loads(file.read() or "{}")
        had = set(installed.get("extras", []))
        if python.exists() and installed.get("digest") == digest and extras <= had:
            return python
        say(f"installing into {venv}; the first time takes a few minutes")
        if not installed or not python.exists():
            for link in venv.glob("bin/python*"):
                if not link.exists():  # Its interpreter was removed.
                    link.unlink()
            creator = python if python.exists() else sys.executable
            step = ("ensurepip",) if python.exists() else ("venv", str(venv))
            if not succeeds(creator, "-m", *step):
                fail("cannot create a virtual environment; on Debian and Ubuntu, install python3-venv")
        install(python, extras | had)
        file.truncate(0)
        json.dump({"digest": digest, "extras": sorted(extras | had)}, file)
    return python


def main(arguments: list[str]) -> NoReturn:
    if sys.version_info[:2] not in SUPPORTED:
        found = ".".join(map(str, sys.version_info[:2]))
        fail(f"rlcore needs Python 3.11, 3.12 or 3.13, and this is {found}. Try: python3.12 run.py ...", 2)
    if not arguments:
        fail(__doc__, 2)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # Stops an installer too.

    venv = Path(os.environ.get("RLCORE_VENV") or ROOT / ".venv").expanduser().resolve()
    extras = {"examples", *os.environ.get("RLCORE_EXTRAS", "").replace(",", " ").split()}
    developing = arguments[0] in ("test", "python")
    try:
        python = prepare(venv, extras | {"dev"} if developing else extras)
    except OSError as error:
        fail(f"cannot set up {venv}: {error}")
    except KeyboardInterrupt:
        fail("interrupted; run the same command to go on", 130)

    if arguments[0] == "test":
        if ROOT not in Path.cwd().parents:
            os.chdir(ROOT)
        command = [str(python), "-m", "pytest", *arguments[1:]]
    elif arguments[0] == "python":
        command = [str(python), *arguments[1:]]
    else:
        command = [str(python.with_name("rlcore")), *arguments]
    os.environ["PATH"] = f"{python.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    if sys.platform == "win32":  # There exec returns to the shell at once. Ctrl-C reaches the child by itself.
        signal.signal(signal.SIGINT, lambda *_: None)
        raise SystemExit(subprocess.call(command))
    os.execv(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1:])
