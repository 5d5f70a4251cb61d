"""Secrets among an environment's arguments, and `${env:NAME}`."""

import json
import stat

import environments
import pytest

import rlcore
from flows.experiment import dump_experiment, from_sections, load_experiment
from flows.experiment.groups import group_of
from flows.parameters import without_secrets
from rlcore import InputError
from rlcore.envs import factory_for, inspect
from rlcore.home import home
from rlcore.secrets.redaction import redact, redact_text
from rlcore.secrets.store import as_variables, resolved, with_references

pytestmark = pytest.mark.quick

ARGUMENTS = {
    "api_key": "hunter2 é\n",
    "pin_password": 424242,
    "credentials": {"user": "hunter2-user", "keys": ["hunter2-a"]},
    "database": "postgresql://shop:hunter2@db.invalid/stock",
    "feed": "https://hunter2@feed.invalid/x?access_token=hunter2&page=2",
    "plain": [1, "text", None],
    "auth": False,
}


class Keyed(environments.Probe):
    def __init__(self, api_key, size="1"):
        assert api_key == "hunter2"
        super().__init__()


def test_references_hold_no_secret_and_give_every_value_back():
    stored = with_references(ARGUMENTS)
    assert "hunter2" not in json.dumps(stored) and "424242" not in json.dumps(stored)
    assert resolved(stored) == ARGUMENTS
    assert with_references(stored) == with_references(ARGUMENTS) == stored
    assert redact(stored) == redact(ARGUMENTS), "so parameters and groups are the same for both"
    assert (stored["plain"], stored["auth"]) == ([1, "text", None], False)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (home() / "secrets").iterdir()} == {0o600}


def test_elsewhere_the_message_names_the_variable_that_supplies_it(monkeypatch, tmp_path):
    stored = with_references({"db": {"password": "hunter2"}, "pin_password": 1234})
    monkeypatch.setenv("RLCORE_HOME", str(tmp_path))
    with pytest.raises(InputError, match=r"kwargs\.db\.password .* RLCORE_SECRET_DB_PASSWORD"):
        resolved(stored, "kwargs")
    assert with_references({"db": {"password": "hunter2"}})["db"] != stored["db"], "an id cannot be worked out"
    monkeypatch.setenv("RLCORE_SECRET_DB_PASSWORD", "swordfish7")
    monkeypatch.setenv("RLCORE_SECRET_PIN_PASSWORD", "1234")
    assert resolved(stored) == {"db": {"password": "swordfish7"}, "pin_password": 1234}
    assert redact_text("no swordfish7") == "no ***"


def test_secrets_of_one_name_reach_a_process_without_the_home(monkeypatch, tmp_path):
    given = [{"url": "https://me:first@a.invalid/?token=second"}, {"url": "https://me:third@a.invalid"}]
    stored = list(map(with_references, given))
    for name, value in (as_variables(stored) | {"RLCORE_HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    assert resolved(stored) == given


def test_a_secret_is_changed_in_its_file_and_a_variables_value_shows_in_no_message(monkeypatch):
    stored = with_references({"api_key": "hunter2"})
    next((home() / "secrets").glob("api_key.*")).write_text("rotated\n")
    monkeypatch.setenv("DOOR", "mellon!")
    assert resolved([stored, "${env:DOOR}"]) == [{"api_key": "rotated"}, "mellon!"]
    assert redact_text("mellon! is wrong") == "${env:DOOR} is wrong"


def test_a_home_that_cannot_be_written_loses_no_checkpoint(monkeypatch, tmp_path, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RLCORE_HOME", str(tmp_path / "file/home"))
    monkeypatch.setenv("RLCORE_SECRET_API_KEY", "")
    assert resolved(with_references({"api_key": "hunter2"})) == {"api_key": "hunter2"}
    assert "RLCORE_SECRET_API_KEY" in caplog.text


@pytest.mark.parametrize("given", ["hunter2", "${env:SHOP_KEY}"])
def test_a_checkpoint_holds_no_secret_and_loads(given, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "hunter2")
    rlcore.Trainer(Keyed, "random", settings={"environment": {"kwargs": {"api_key": given}}}).save(tmp_path)
    assert "hunter2" not in (tmp_path / "checkpoint.json").read_text()
    if is_variable := "$" in given:
        with pytest.raises(rlcore.CheckpointError, match="variable to read, SHOP_KEY"):
            rlcore.Trainer.load(tmp_path, Keyed)
    assert rlcore.Trainer.load(tmp_path, Keyed, trust=is_variable).steps == 0


def test_a_variable_in_kwargs_is_stored_as_written_and_any_other_is_read_at_once(tmp_path, monkeypatch):
    written = {"api_key": "${env:KEY}", "url": "https://${env:USER}:${env:KEY}@a.invalid/?token=${env:KEY}"}
    sections = {"environment": {"id": "Taxi-v4", "kwargs": written}, "training": {"steps": "${env:STEPS}"}}
    with pytest.raises(InputError, match=r"training\.steps needs the environment variable STEPS"):
        from_sections(sections)
    monkeypatch.setenv("STEPS", "5k")
    (tmp_path / "run.yaml").write_text(dump_experiment(from_sections(sections)))
    again = load_experiment(str(tmp_path / "run.yaml"))
    assert (again.environment.kwargs, again.training.steps, redact(written)) == (written, 5000, written)
    with pytest.raises(InputError, match=r"environment\.kwargs\.api_key needs the environment variable KEY"):
        inspect(factory_for(again.environment))
    (tmp_path / "run.yaml").write_text("environment: {id: Taxi-v4, kwargs: {api_key: ${env:KEY}}}")
    with pytest.raises(InputError, match="needs quotes"):
        load_experiment(str(tmp_path / "run.yaml"))


def test_a_variable_is_part_of_the_fingerprint_unless_it_is_a_secret(monkeypatch):
    monkeypatch.setenv("KEY", "hunter2")
    factory, found = factory_for(Keyed, kwargs={"api_key": "${env:KEY}", "size": "${env:SIZE}"}), []
    for size in "12":
        monkeypatch.setenv("SIZE", size)
        found.append(inspect(factory).fingerprint)
    assert found[1].changes_since(found[0]) == "variable SIZE has changed" and "variable KEY" not in found[0].parts


def test_a_new_password_starts_no_new_group():
    kwargs = ({"api_key": key, "database": f"postgresql://me:{key}@db.invalid"} for key in ("hunter2", "swordfish"))
    first, second = (group_of(from_sections({"environment": {"id": "Taxi-v4", "kwargs": each}})) for each in kwargs)
    assert first == second


def test_a_flows_parameters_lose_their_secrets_in_every_form():
    overrides = [
        "environment.kwargs.api_key=hunter2",
        "environment.kwargs={size: 3, db: 'mysql://me:hunter2@db.invalid'}",
        "environment={wrappers: [{id: 'w.py:W', kwargs: {token: hunter2}}]}",
        "agent.discount = 0.9",
    ]
    given = {"experiment": {"environment": {"id": "Taxi-v4", "kwargs": ARGUMENTS}}, "overrides": overrides}
    stored = without_secrets(given)
    assert "hunter2" not in json.dumps(stored) and stored["overrides"][-1] == overrides[-1]
    assert resolved(stored["experiment"]) == given["experiment"] and without_secrets(stored) == stored
