"""Runs the `rlcore` command as a user does, and looks at what it leaves behind."""

import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil
import pytest
from filelock import FileLock
from forks import fork_variables
from mlflow import MlflowClient

PROGRAMS = Path(sys.executable).parent
PATIENCE = 400
REAL = {"RLCORE_TEST_FORKS": ""}
"""Variables under which a command, and all that it starts, imports everything itself."""

# A user's own environments. They print, as users' code does.
ENVIRONMENTS = '''
import os
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Shop(gym.Env):
    """Three of five items are on offer. Item 4 pays most, and taking one that is not on offer is an error."""

    observation_space = spaces.Dict(
        {"stock": spaces.Dict({"level": spaces.Box(0, 1, (2,))}), "action_mask": spaces.MultiBinary(5)}
    )
    action_space = spaces.Discrete(5)

    def __init__(self, price=1.0, api_key=None, database=None, break_after=None):
        print("opening the shop")
        os.write(1, b"and a C library says so too\\n")
        self.price, self.break_after, self.steps, self.key = price, break_after, 0, api_key

    def observe(self):
        self.mask = self.np_random.permutation(np.int8([1, 1, 1, 0, 0]))
        return {"stock": {"level": self.np_random.random(2, np.float32)}, "action_mask": self.mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self.observe(), {}

    def step(self, action):
        assert self.mask[action]
        time.sleep(float(os.environ.get("SHOP_DELAY", 0)))
        self.day, self.steps = self.day + 1, self.steps + 1
        if self.steps == self.break_after:
            raise ZeroDivisionError(f"the till is broken, and {self.key} does not open it")
        return self.observe(), self.price * float(action), self.day == 4, False, {}


class Crashing(Shop):
    """Takes its process down when it renders, as a graphics driver without a screen can."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def render(self):
        os._exit(11)
'''


MIGRATE = """
from flows.services import prefect_server
from flows.tracking.store import open_store

with prefect_server() as server:
    open_store()
    server.wait_until_ready()
"""


def settings(**values):
    """`--set` options for small, quick rounds. Double underscores in the keys stand for dots."""
    values = {"environment__count": 4, "agent__rollout_steps": 32, "agent__epochs": 2} | values
    return [part for key, value in values.items() for part in ("--set", f"{key.replace('__', '.')}={value}")]


@cache
def migrated_databases():
    """A folder with an empty `mlflow.db` and `prefect.db`. Creating those takes a new home ten seconds."""
    folder = Path(os.environ["RLCORE_TEST_SHARED"]) / "databases"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            draft = User(folder.with_suffix(".draft"), folder.parent, {})
            subprocess.run([sys.executable, "-P", "-c", MIGRATE], env=draft.environ(), check=True)
            draft.home.rename(folder)
    return folder


def _refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


class Command:
    """A running or finished `rlcore` process."""

    def __init__(self, arguments, cwd, env, prefix=()):
        self._files = [tempfile.TemporaryFile() for _ in range(2)]  # noqa: SIM115
        self.process = subprocess.Popen(
            [*prefix, PROGRAMS / "rlcore", *map(str, arguments)],
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=self._files[0],
            stderr=self._files[1],
            # A shell's background job ignores Ctrl-C, and its children would inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def _read(self, index):
        return os.pread(self._files[index].fileno(), 10**7, 0).decode()

    stdout = property(lambda self: self._read(0))
    stderr = property(lambda self: self._read(1))
    json = property(lambda self: json.loads(self.stdout, parse_constant=_refuse_constant))

    def wait(self, code=0):
        try:
            self.process.wait(PATIENCE)
        finally:
            self.process.kill()
        assert self.process.returncode == code, self.stderr
        return self

    def wait_for(self, condition):
        """Wait for something that should happen while the command runs."""

        def check():
            assert self.process.poll() is None, self.stderr
            return condition()

        return eventually(check)


@dataclass
class User:
    """Somebody with a home folder and a project folder."""

    home: Path
    project: Path
    env: dict
    prefix: tuple = ()
    """A program through which the commands run."""

    @classmethod
    def create(cls, folder, new_home=False, **env):
        """Unless it is a `new_home`, which does not exist yet, the home has the empty databases that it needs."""
        project = folder / "mon projet é"
        (project / "flows").mkdir(parents=True)
        (project / "flows" / "__init__.py").write_text("raise ImportError('the wrong flows package')")
        (project / "shop.py").write_text(ENVIRONMENTS)
        user = cls(folder / "données rl", project, env)
        for name, variable in {"mlflow": "MLFLOW_TRACKING_URI", "prefect": "RLCORE_PREFECT_DATABASE_URL"}.items():
            for file in () if new_home or variable in env else migrated_databases().glob(f"{name}.db*"):
                user.home.mkdir(exist_ok=True)
                shutil.copy(file, user.home)
        return user

    def environ(self, **extra):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("MLFLOW_", "PREFECT_", "TF_CPP_"))}
        quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
        path = {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"}
        return inherited | quiet | path | fork_variables() | {"RLCORE_HOME": str(self.home)} | self.env | extra

    def start(self, *arguments, cwd=None, **env):
        return Command(arguments, cwd or self.project, self.environ(**env), self.prefix)

    def run(self, *arguments, code=0, **options):
        return self.start(*arguments, **options).wait(code)

    def python(self, program, *arguments, cwd=None, **env):
        """What a program of the user's own prints."""
        command = [sys.executable, "-P", "-c", program, *arguments]
        done = subprocess.run(command, env=self.environ(**env), cwd=cwd or self.project, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    @property
    def store_uri(self):
        return self.env.get("MLFLOW_TRACKING_URI", f"sqlite:///{self.home / 'mlflow.db'}")

    @property
    def mlflow(self):
        return MlflowClient(self.store_uri, self.store_uri)

    def query(self, database, sql, *parameters):
        with closing(sqlite3.connect(self.home / database)) as connection:
            return connection.execute(sql, parameters).fetchall()

    def run_counts(self):
        return self.query("mlflow.db", "select count(*) from runs") + self.query(
            "prefect.db", "select count(*) from flow_run"
        )

    def processes(self):
        """The living processes that were started for this home. Python's resource trackers get a moment to end."""
        trackers = [each for each in self.process_handles() if "resource_tracker" in str(each.info["cmdline"])]
        psutil.wait_procs(trackers, 5)
        return [process.info["cmdline"] for process in self.process_handles()]

    def process_handles(self):
        listed = psutil.process_iter(["cmdline", "environ"])
        return [each for each in listed if (each.info["environ"] or {}).get("RLCORE_HOME") == str(self.home)]


HOLD_THE_SERVER = """
import json, os, sys
from flows.services import prefect_server

with prefect_server() as server:
    if sys.argv[1] == "ready":
        server.wait_until_ready()
    url, credentials = os.environ["PREFECT_API_URL"], os.environ["PREFECT_API_AUTH_STRING"]
    print(json.dumps([server.pid, url, credentials]), flush=True)
    sys.stdin.read()
"""


@contextmanager
def holding(user, until="ready", **variables):
    """Keep the home's Prefect server running for a block, so that commands need not each start it."""
    command = [sys.executable, "-P", "-c", HOLD_THE_SERVER, until]
    with subprocess.Popen(
        command, env=user.environ(**variables), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.server, process.url, process.credentials = json.loads(process.stdout.readline())
        yield process


def need(found, what):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
    return found


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.5)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def request(url, body=None, headers=None, method=None):
    """The status and the text of the answer, or (None, None) if nobody listens."""
    data = None if body is None else json.dumps(body).encode()
    message = urllib.request.Request(url, data, {"Content-Type": "application/json"} | (headers or {}), method=method)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(message, timeout=PATIENCE) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return None, None


@contextmanager
def serving(command, health_url, **options):
    """Run a server until the block ends, and then end it with its children."""
    with tempfile.TemporaryFile() as log:
        server = psutil.Popen(command, stdout=log, stderr=log, **options)

        def is_up():
            assert server.poll() is None, os.pread(log.fileno(), 10**6, 0).decode()
            return request(health_url)[0] == 200

        try:
            eventually(is_up)
            yield
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in [*server.children(recursive=True), server]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
            server.wait()


@contextmanager
def mlflow_server(folder, port):
    """A team's server, which keeps the artifacts itself."""
    url = f"http://127.0.0.1:{port}"
    command = [PROGRAMS / "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += [
        "--backend-store-uri",
        f"sqlite:///{folder}/team.db",
        "--artifacts-destination",
        folder / "files",
    ]
    env = User(folder, folder, {}).environ(MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false", RLCORE_HOME="")
    if not (folder / "team.db").exists():
        shutil.copy(migrated_databases() / "mlflow.db", folder / "team.db")
        with closing(sqlite3.connect(folder / "team.db")) as database, database:
            database.execute("update experiments set artifact_location = 'mlflow-artifacts:/0'")
    with serving(command, f"{url}/health", cwd=folder, env=env):
        yield url


def logged_steps(client, run_id, key):
    return sorted(metric.step for metric in client.get_metric_history(run_id, key))
