"""Training costs most of a minute, so the tests share one home in which four first runs started at once."""

import subprocess
from types import SimpleNamespace

import pytest
from pipeline.harness import User, settings


@pytest.fixture
def newcomer(tmp_path):
    """A user whose home does not exist yet."""
    return User.create(tmp_path)


@pytest.fixture(scope="session")
def first_runs(tmp_path_factory):
    user = User.create(tmp_path_factory.mktemp("first"))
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
    commands = {
        "cart": user.start(*cart, "--json"),
        "rival": user.start(*cart, "--seed", "1", "--set", "tracking={video: false, system_metrics: false}"),
        "shop": user.start("train", "shop.py:Shop", "--name", odd_name, "--steps", "256", *secrets, "--json"),
        "crashing": user.start("train", "shop:Crashing", "--steps", "128", *settings(), "--json"),
    }
    try:
        for command in commands.values():
            command.wait()
    finally:
        for command in commands.values():
            command.process.kill()
    left = SimpleNamespace(processes=user.processes(), run_counts=user.run_counts())
    return SimpleNamespace(user=user, odd_name=odd_name, left=left, **commands)
