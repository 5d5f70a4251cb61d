"""A recurrent policy with nested observations and a mask: served by its alias, and exported for other runtimes."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import mlflow
import numpy as np
import psutil
import pytest
from pipeline.harness import PATIENCE, REAL, User, eventually, request
from pipeline.operations import market_user, post, register, served

import rlcore

REGISTER = """
import flows, rlcore

states = {"stock": {"level": {"shape": 2, "min_value": 0, "max_value": 1}}, "day": {"type": "int", "num_values": 7}}
actions = {"item": {"type": "int", "num_values": 5}, "price": {"type": "float", "min_value": 10, "max_value": 20}}
agent = rlcore.Agent.create("ppo", states=states, actions=actions, seed=0, network={"recurrent": "lstm", "hidden": [8]})
with flows.track(agent, "shop"):
    for day in range(4):
        agent.act({"stock": {"level": [0.5, day / 4]}, "day": day, "item_mask": [1, 1, 0, 1, 0]})
        agent.observe(reward=1.0, terminal=day == 3)
agent.policy().save("policy")
"""


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = User.create(tmp_path_factory.mktemp("serving"))
    command = [sys.executable, "-P", "-c", REGISTER]
    done = subprocess.run(command, env=user.environ(), cwd=user.project, capture_output=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr.decode()
    return user


def play_three_episodes(user, predict):
    """`predict` gets a batch and its own last state at each step. The policy plays each episode by itself."""
    policy, rng, carried = rlcore.Policy.load(user.project / "policy"), np.random.default_rng(0), {}
    internals = [policy.initial_internals()] * 3
    for _ in range(4):
        levels, days = rng.random((3, 2), np.float32), rng.integers(7, size=3)
        masks = rng.permuted([[1, 1, 0, 0, 0]] * 3, axis=1)
        columns = {"stock/level": levels.tolist(), "day": days.tolist(), "item_mask": masks.tolist()}
        answer = predict(columns | carried)
        for row in range(3):
            observation = {"stock": {"level": levels[row]}, "day": days[row], "item_mask": masks[row]}
            action, internals[row] = policy.act(observation, internals=internals[row])
            assert answer["item"][row] == action["item"] and masks[row, answer["item"][row]]
            assert answer["price"][row] == pytest.approx(action["price"], abs=1e-5)
            for name, value in internals[row].items():
                np.testing.assert_allclose(answer[f"internals/{name}"][row], value, atol=1e-5)
        carried = {name: value for name, value in answer.items() if name.startswith("internals/")}
    assert len(carried) == 2
    forgetful = predict(columns)
    assert not any(np.allclose(forgetful[name], value, atol=1e-3) for name, value in carried.items())
    return columns, carried


@pytest.fixture(scope="module")
def url(user):
    (scratch := user.project / "tmp").mkdir()
    with served(user, "shop", TMPDIR=str(scratch), **REAL) as command:
        shutil.rmtree(next(scratch.glob("rlcore-serve-*")))  # As the system does after some weeks.
        yield command.json["url"]


ROW = {"stock/level": [0.5, 0.5], "day": 3, "item_mask": [0, 0, 0, 1, 0]}
UNMASKED = {"stock/level": [0.5, 0.5], "day": 3}


def test_the_champion_is_served_with_batches_masks_and_recurrent_state_in_every_form(user, url):
    def predict(batch, form="inputs"):
        answer = post(url, {form: batch})
        assert (answer.status_code, answer.headers["X-Model-Version"]) == (200, "1"), answer.text
        return answer.json()["predictions"]

    columns, carried = play_three_episodes(user, predict)
    rows = [{name: values[row] for name, values in (columns | carried).items()} for row in range(3)]
    split = {"columns": list(rows[0]), "data": [list(row.values()) for row in rows]}
    forms = {"inputs": rows, "instances": rows, "dataframe_records": rows, "dataframe_split": split}
    assert [predict(batch, form) for form, batch in forms.items()] == [predict(columns | carried)] * 4
    assert predict([ROW] * 2000)["item"] == [3] * 2000, "a large request, which another process answers"
    short = post(url, {"inputs": columns | {name: value[:2] for name, value in carried.items()}})
    assert short.status_code == 400 and "The internals have the shapes" in short.text
    answers = [request(url.replace("invocations", path)) for path in ("ping", "health", "version")]
    assert answers == [(200, "\n"), (200, "\n"), (200, mlflow.__version__)]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"inputs": [UNMASKED]}, "'item_mask' is missing"),
        ({"inputs": [UNMASKED | {"mask": ROW["item_mask"]}]}, "'item_mask' is missing"),
        ({"inputs": [ROW | {"action_masks": [1] * 5}]}, "'action_masks' is no mask"),
        ({"instances": [UNMASKED, ROW]}, "'item_mask' has no value in row 0"),
        ({"inputs": [ROW] * 2000 + [UNMASKED]}, "'item_mask' has no value in row 2000"),
        ({"inputs": [ROW | {"item_mask": [0, 2, 4, 0, 0]}]}, "'item_mask' does not fit"),
        ({"inputs": [ROW | {"item_mask": [0.2] * 5}]}, "'item_mask' does not fit"),
        ({"inputs": [ROW | {"item_mask": [0] * 5}]}, "allows no value"),
        ({"inputs": [ROW | {"day": 0.5}]}, "'day'"),
        ({"inputs": [[0.5, 0.5]]}, "needs named columns"),
        ({"inputs": []}, "needs named columns"),
        ({"dataframe_split": {"columns": list(ROW), "data": [[1]]}}, "one value for each"),
        ({"rows": [ROW]}, "exactly one of the keys"),
        (b"{", "not JSON"),
        (b"[" * 10_000, "recursion"),
    ],
    ids=range(15),
)
def test_a_request_that_does_not_fit_gets_400_and_the_reason(url, body, message):
    answer = post(url, body)
    assert (answer.status_code, answer.headers["X-Model-Version"]) == (400, "1") and message in answer.json()["message"]


def test_a_request_above_the_limit_is_refused_unread_and_a_slow_large_one_holds_up_no_small_one(url):
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE)) as connection:
        connection.request(
            "POST", "/invocations", None, {"Content-Type": "application/json", "Content-Length": 49_000_000}
        )
        refusal = connection.getresponse()
        assert refusal.status == 413 and b"limit of 8 MiB" in refusal.read()
    assert request(url, {"inputs": " " * 49_000_000})[0] == 413, "a client that closes its connection sees it too"
    assert post(url, (b" " * 2**20 for _ in range(9))).status_code == 413
    assert post(url, {"inputs": [ROW]}, **{"Content-Type": "text/csv"}).status_code == 415

    def find_worker():
        children = (child for child in psutil.Process().children(recursive=True) if child.nice() > os.nice(0))
        return next(child for child in children if "LokyProcess" in " ".join(child.cmdline()))

    post(url, {"inputs": [ROW] * 2000})
    (worker := find_worker()).suspend()
    with ThreadPoolExecutor(6) as senders:
        try:
            large = [senders.submit(post, url, {"inputs": [ROW] * 2000}) for _ in range(6)]
            assert {post(url, {"inputs": [ROW]}).status_code for _ in range(20)} == {200}
            assert not any(each.done() for each in large)
        finally:
            worker.resume()
    assert {each.result().status_code for each in large} == {200}


def test_another_address_needs_the_token(user):
    with served(user, "shop/1", "--host", "127.0.0.2") as command:
        url, token = command.json["url"], Path(command.json["token_file"]).read_text().strip()
        statuses = [
            post(url, {"inputs": [ROW]}, Authorization=f"Bearer {each}").status_code for each in ("", "é", token)
        ]
        assert statuses == [401, 401, 200] and post(url, {"inputs": [ROW]}).status_code == 401
        assert request(url.replace("invocations", "ping"))[0] == 200 and token not in command.stdout + command.stderr


SWAP = """
import sys
from flows import promotion
from flows.tracking.store import open_store

promotion.problem_in_fresh_process = lambda uri: None  # It takes most of a swap's time.
store = open_store()
for line in sys.stdin:
    version = promotion.Version("ladder", int(line))
    if version.number:
        decision = promotion.challenge(store, version, promotion.fetch(version).experiment, force=True)
    else:
        decision = promotion.rollback(store, "ladder")
    print(decision.champion_version, flush=True)
"""


def test_under_32_clients_the_server_follows_twenty_swaps_and_each_answer_is_of_the_version_that_it_names(tmp_path):
    user, done = market_user(tmp_path), threading.Event()
    register(user, "ladder", (1, None), (2, None), (3, None), (0, None))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}

    def ask(url):
        answer = post(url, {"inputs": [[0.5]]})
        assert answer.status_code == 200 and answer.json()["predictions"] == [int(answer.headers["X-Model-Version"])]
        return answer.headers["X-Model-Version"]

    def client():
        seen = set()
        while not done.wait(random.uniform(0, 0.5)):
            seen.add(ask(following.json["url"]))
        return seen

    with (
        served(user, "ladder") as following,
        served(user, "ladder/1") as fixed,
        subprocess.Popen([sys.executable, "-P", "-c", SWAP], env=user.environ(), **pipes) as swapper,
        ThreadPoolExecutor(32) as threads,
    ):
        clients = [threads.submit(client) for _ in range(32)]
        try:
            for version, champion in zip("2300" * 5, "2321" * 5, strict=True):
                print(version, file=swapper.stdin)
                assert swapper.stdout.readline().strip() == champion
                eventually(lambda: ask(following.json["url"]) == champion)  # noqa: B023
                assert ask(fixed.json["url"]) == "1"
            damaged = Path(
                url2pathname(user.mlflow.get_model_version_download_uri("ladder", "4").removeprefix("file://"))
            )
            os.truncate(next(damaged.rglob("policy-*.npz")), 100)
            user.mlflow.set_registered_model_alias("ladder", "champion", "4")
            following.wait_for(lambda: "is cut off or damaged" in following.stderr)
            with closing(sqlite3.connect(user.home / "mlflow.db")) as database:
                database.execute("begin exclusive")  # The store is away.
                assert {ask(following.json["url"]) for _ in range(20)} == {"1"}
            user.mlflow.set_registered_model_alias("ladder", "champion", "2")
            eventually(lambda: ask(following.json["url"]) == "2")
        finally:
            done.set()
    assert set().union(*(each.result() for each in clients)) == {"1", "2", "3"}


@pytest.mark.parametrize("format", ["onnx", "saved-model"])
def test_the_command_exports_a_file_that_plays_as_the_policy_does(user, format, tmp_path):
    from rlcore.exporting import onnx_format, saved_model_format

    folder = tmp_path / "dossier é"
    done = user.run("export", "shop", "--format", format, "--out", folder, "--json")
    assert (done.json, done.stderr) == ({"model_uri": "models:/shop/1", "format": format, "path": str(folder)}, "")
    play_three_episodes(user, (onnx_format if format == "onnx" else saved_model_format).load(folder))


def test_the_command_exports_numpy_without_tensorflow(user, tmp_path):
    done = user.run("export", "shop", "--out", tmp_path, PYTHONPROFILEIMPORTTIME="1", **REAL)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert {"mlflow", "tensorflow", "onnxruntime"} & imported == {"mlflow"}
    play_three_episodes(user, rlcore.Policy.load(tmp_path).predict)
