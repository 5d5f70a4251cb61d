"""Addresses in MLflow's UI. Without `workflowType`, a new browser lands on the pages for language models."""

from urllib.parse import quote

VIEW_KEY = "rlcore"
_TRAINING = "workflowType=machine_learning"


def experiments_url(server: str) -> str:
    return f"{server}/#/experiments?{_TRAINING}"


def view_url(server: str, experiment_id: str) -> str:
    """The table of an experiment's runs, as `flows.tracking.labels` has arranged it."""
    return f"{server}/#/experiments/{experiment_id}/runs?viewStateShareKey={VIEW_KEY}&{_TRAINING}"


def runs_url(server: str, experiment_id: str, flow_run_id: object) -> str:
    """The table of the runs of one flow run."""
    wanted = quote(f"tags.`prefect.flow_run_id` = '{flow_run_id}'")
    return f"{server}/#/experiments/{experiment_id}/runs?searchFilter={wanted}&{_TRAINING}"


def run_url(server: str, experiment_id: str, run_id: str, artifact: str = "") -> str:
    """A run's page, or that of one of its files."""
    page = f"{run_id}/artifacts/{artifact}" if artifact else run_id
    return f"{server}/#/experiments/{experiment_id}/runs/{page}?{_TRAINING}"
