"""Training costs most of a minute, so the tests share one home in which eight first runs started at once."""

import subprocess
from types import SimpleNamespace

import pytest
from pipeline.harness import REAL, User, settings

WATCH_CONNECTIONS = """
import os, sys

def note(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = arguments[0]
    else:
        return
    with open(os.path.join(os.path.dirname(__file__), "hosts"), "a") as file:
        print(host.decode() if isinstance(host, bytes) else host, file=file)

sys.addaudithook(note)
"""
"""As `sitecustomize`, it notes every host that any Python process looks up or connects to."""
AS_A_USER = REAL | {"XLA_FLAGS": ""}
"""It also compiles with XLA's usual optimisations."""


@pytest.fixture
def newcomer(tmp_path):
    """A user whose home does not exist yet."""
    return User.create(tmp_path, new_home=True)


@pytest.fixture
def regular(tmp_path):
    """A user whose home has its databases, and nothing in them."""
    return User.create(tmp_path)


@pytest.fixture(scope="session")
def first_runs(tmp_path_factory):
    user = User.create(tmp_path_factory.mktemp("first"), new_home=True)
    git = [
        "git",
        "-c",
        "user.name=Test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    ]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        subprocess.run([*git, *arguments], cwd=user.project, check=True, capture_output=True)

    odd_name = 'Q3/prod: 50% "test" é <b>'
    cart = [
        "train",
        "CartPole-v1",
        "--name",
        "cart pole",
        "--steps",
        "1000",
        *settings(evaluation__every=512),
    ]
    secrets = settings(
        evaluation__every=256,
        environment__kwargs__api_key="hunter2",
        environment__kwargs__database="postgresql://shop:hunter2@db.invalid/stock",
    )
    watcher = tmp_path_factory.mktemp("watcher")
    (watcher / "sitecustomize.py").write_text(WATCH_CONNECTIONS)
    shop = ["train", "shop.py:Shop", "--steps", 512, "--set", "evaluation.every=512", "--json"]
    dqn = "agent={learning_starts: 64, discount: 0, gradient_steps: 32, learning_rate: 0.01, network: {hidden: [16]}}"
    breaking = settings(
        environment__kwargs__break_after=50,
        environment__kwargs__api_key="hunter2",
        evaluation__every=128,
        evaluation__selection_episodes=1,
    )
    commands = {
        "random": user.start(*shop, "--agent", "random", "--name", "random shop"),
        "constant": user.start(*shop, "--agent", "constant", "--name", "constant shop"),
        "dqn": user.start(*shop, "--agent", "dqn", "--name", "dqn shop", "--set", dqn),
        "broken": user.start(*shop, "--name", "broken", *breaking),
        "cart": user.start(*cart, "--json", PYTHONPATH=str(watcher)),
        "rival": user.start(
            *cart, "--seed", "1", "--set", "tracking={video: false, system_metrics: false}", **AS_A_USER
        ),
        "shop": user.start("train", "shop.py:Shop", "--name", odd_name, "--steps", "256", *secrets, "--json"),
        "crashing": user.start("train", "shop:Crashing", "--steps", "128", *settings(), "--json"),
    }
    try:
        for name, command in commands.items():
            command.wait(1 if name == "broken" else 0)
    finally:
        for command in commands.values():
            command.process.kill()
    left = SimpleNamespace(processes=user.processes(), run_counts=user.run_counts())
    left.hosts = set((watcher / "hosts").read_text().split())
    return SimpleNamespace(user=user, odd_name=odd_name, left=left, **commands)
