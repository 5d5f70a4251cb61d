"""Health checks of the services: whether the servers answer and accept our credentials, and the worker is alive."""

from contextlib import suppress
from typing import Any

import requests

from flows.services import access
from flows.services.record import Services
from flows.tracking import links

_NEWEST = {"max_results": 1, "order_by": "creation_time DESC", "filter": "name != 'Default'"}


def _get(services: Services, server: str, path: str, **query: Any) -> requests.Response:
    """Requests to the home folder's own servers bypass any proxy."""
    is_own = getattr(services, f"{server}_port") is not None
    team_headers = access.prefect_headers if server == "prefect" else access.mlflow_headers
    with requests.Session() as session:
        session.trust_env = not is_own
        headers = access.basic(access.home_login()) if is_own else team_headers()
        return session.get(getattr(services, f"{server}_url") + path, params=query, headers=headers, timeout=10)


def _newest_experiment(services: Services) -> requests.Response:
    return _get(services, "mlflow", "/api/2.0/mlflow/experiments/search", **_NEWEST)


def problem(services: Services, server: str) -> str | None:
    """What is wrong with `prefect` or `mlflow`, or None. Their own health endpoints would not check credentials."""
    if server == "mlflow" and not services.mlflow_url.startswith("http"):
        return None
    try:
        answer = _get(services, server, "/api/admin/version") if server == "prefect" else _newest_experiment(services)
    except requests.RequestException:
        return "it does not answer"
    return None if answer.ok else access.refusal(server, answer.status_code) or f"it answers {answer.status_code}"


def problems(services: Services | None) -> dict[str, str | None]:
    """For each part, what is wrong with it, or None."""
    if services is None:
        return dict.fromkeys(("prefect", "mlflow", "worker"), "it is not running")
    has_worker = any(process.is_alive() for process in services.children.get("worker", ()))
    found = {server: problem(services, server) for server in ("prefect", "mlflow")}
    return found | {"worker": None if has_worker else "it is restarting"}


def own_services_are_healthy(services: Services) -> bool:
    """A team's servers do not count, as they may need credentials that only the first `rlcore up` was given."""
    is_own = {"prefect": services.prefect_port, "mlflow": services.mlflow_port, "worker": True}
    return not any(found and is_own[part] for part, found in problems(services).items())


def mlflow_link(services: Services) -> str:
    """A link to the newest experiment's runs. MLflow's own list of experiments would lead to its GenAI pages."""
    with suppress(requests.RequestException, LookupError):
        newest = _newest_experiment(services).json()["experiments"][0]
        return links.view_url(services.mlflow_url, newest["experiment_id"])
    return links.experiments_url(services.mlflow_url)
