"""Links from a Prefect flow run to MLflow."""

import logging

from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact

from flows.support.wording import escaped

logger = logging.getLogger(__name__)


def link_to_mlflow(text: str, url: str) -> None:
    """In the flow run's log, which its page shows first, and as an artifact, whose card shows only the description."""
    try:
        get_run_logger().info("%s: %s", text, url)
        link = f"[{escaped(text)}]({url})"
        create_markdown_artifact(link, description=link)
    except Exception as error:  # The run goes on, even if Prefect's server is down.
        logger.warning("The flow run has no link to MLflow: %s", error)
