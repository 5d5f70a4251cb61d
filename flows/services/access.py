"""Credentials: the password of the home folder's servers, and the logins for a team's servers."""

import base64
import json
import os
import secrets
from pathlib import Path

from flows.support.home import home_folder
from rlcore.home import random_key


def password_file() -> Path:
    return home_folder("prefect") / "password"


def home_login() -> str:
    """`user:password` for both of the home's servers, generated once."""
    file = password_file()
    if file.exists() and not file.read_text().strip():
        file.unlink(missing_ok=True)
    return random_key(file, f"rlcore:{secrets.token_urlsafe(24)}")


def basic(login: str) -> dict[str, str]:
    """The header of HTTP's basic authentication for `user:password`."""
    return {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}


def prefect_headers() -> dict[str, str]:
    """The headers that Prefect's client would send, given its environment variables."""
    headers = json.loads(os.environ.get("PREFECT_CLIENT_CUSTOM_HEADERS") or "{}")
    if login := os.environ.get("PREFECT_API_AUTH_STRING"):
        return headers | basic(login)
    return headers | _bearer(os.environ.get("PREFECT_API_KEY"))


def mlflow_headers() -> dict[str, str]:
    """The headers that MLflow's client would send, given its environment variables."""
    user, password = (os.environ.get(f"MLFLOW_TRACKING_{part}") for part in ("USERNAME", "PASSWORD"))
    return basic(f"{user}:{password}") if user and password else _bearer(os.environ.get("MLFLOW_TRACKING_TOKEN"))


def _bearer(token: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"} if token else {}


def refusal(server: str, status: int) -> str | None:
    """A message for the user if this HTTP status from `prefect` or `mlflow` rejects the credentials, or else None."""
    variables = {
        "prefect": "PREFECT_API_AUTH_STRING or PREFECT_API_KEY",
        "mlflow": "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN",
    }
    reasons = {401: "it wants credentials, and got none or wrong ones", 403: "it forbids this with these credentials"}
    return f"{reasons[status]} (status {status}). They go in {variables[server]}" if status in reasons else None
