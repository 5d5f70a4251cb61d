import pytest

from rlcore.secrets.redaction import redact, redact_error, redact_text, remember
from rlcore.secrets.source_code import without_secrets

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgresql://me:p@ss@db.invalid:5432/x", "postgresql://me:***@db.invalid:5432/x"),
        ("https://ghp_abc@git.invalid/x", "https://***@git.invalid/x"),
        ("https://a.invalid/x?access_token=abc&page=2", "https://a.invalid/x?access_token=***&page=2"),
        ("with kwargs ({'apiKey': 'a b', 'size': 3})", "with kwargs ({'apiKey': ***, 'size': 3})"),
        ("environment.kwargs={size: 3, db_password: abc}", "environment.kwargs={size: 3, db_password: ***}"),
        ("environment.kwargs.credentials.key=a b&c", "environment.kwargs.credentials.key=***"),
        ("models:/cart@champion", "models:/cart@champion"),
        ("http://127.0.0.1:5000/#/runs", "http://127.0.0.1:5000/#/runs"),
        ("environment.kwargs.token: expected text", "environment.kwargs.token: expected text"),
    ],
)
def test_text_loses_its_secrets_and_nothing_else(text, shown):
    assert redact_text(text) == shown


def test_settings_lose_their_secrets_at_any_depth():
    harmless = {"max_tokens": 5, "author": "me", "sigma": 0.1, "passengers": 3, "key": "w"}
    harmless |= {"token_dim": 1024, "eos_token": "</s>", "sig": 0.2, "secret": 7, "auth": True, "token_file": "a.txt"}
    assert redact(harmless) == harmless
    assert redact({"wrappers": [{"kwargs": {"DB_PASSWORD": 1234, "credentials": {"user": "me"}}}]}) == {
        "wrappers": [{"kwargs": {"DB_PASSWORD": "***", "credentials": "***"}}]
    }


@pytest.mark.parametrize("name", ["api_keys", "secrets", "db_pass", "pw", "app_key", "openai_key", "TOKEN_PROD"])
def test_the_usual_names_are_known(name):
    assert redact({name: "sk-a1b2c3d4e5f6g7h8i9j0", "sort_key": "price"}) == {name: "***", "sort_key": "price"}


def test_a_known_secret_is_hidden_in_any_message_and_in_an_errors_causes():
    remember({"user": "visible", "login": {"password": "swordfish"}, "url": "ftp://me:opensesame@files.invalid"})
    assert redact_text("visible gave swordfish, then opensesame") == "visible gave ***, then ***"
    error = RuntimeError("no swordfish")
    error.__cause__ = FileNotFoundError(2, "No such file", "/keys/opensesame")
    redact_error(error)
    assert (str(error), str(error.__cause__)) == ("no ***", "[Errno 2] No such file: '/keys/***'")


@pytest.mark.parametrize(
    "code",
    [
        'API_KEY = "hunter2"',
        'self.password: str = "hunter2"',
        'def connect(host="plant", *, token="hunter2"): ...',
        'connect(host="plant", password="hunter2")',
        'SETTINGS = {"host": "plant", "secret": b"hunter2"}',
        'key = os.getenv("PLANT_API_KEY", "hunter2")',
        'URL = "postgresql://plant:hunter2@db.invalid/x"',
        'URL = f"https://{host}/prices?token=hunter2"',
        'ftp.login("plant", "hunter2")',
        "x = 1  # password: hunter2",
    ],
)
def test_a_copy_of_source_code_has_no_secrets_and_is_otherwise_the_same(code):
    rest = '\nLIMIT, name = 1000, "boiler"  # the token count\n'
    cleaned = without_secrets(code + rest)
    assert "hunter2" not in cleaned and cleaned.endswith(rest)
    compile(cleaned, "copy", "exec")
