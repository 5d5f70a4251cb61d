"""Tells a name's receivers of a verdict, a shift or a failure, whichever command or flow has caused it."""

import json
import logging
from collections.abc import Iterable
from contextlib import suppress

from flows.experiment.sections import Event, NotifySettings
from flows.support.apprise_sender import send_in_background
from flows.support.home import home_folder, short_hash
from flows.tracking.registry import CHAMPION, model_name
from flows.tracking.store import if_exists, open_store
from rlcore.home import write_private
from rlcore.secrets.redaction import redact_text

_TAG = "mlflow.rlcore.notify"
"""On a model version: its `notify` section, with references in place of the URLs."""

logger = logging.getLogger(__name__)


def version_tags(settings: NotifySettings) -> dict[str, str]:
    return {_TAG: settings.model_dump_json()} if settings.urls else {}


def notify(
    name: str, event: Event, text: str, link: str, own: NotifySettings | None = None, versions: Iterable[int] = ()
) -> None:
    """Send `text` to the receivers in `own`, and to those of the `versions`, the champion and the latest version.

    This neither waits for them nor raises.
    """
    try:
        name = model_name(name)
        sections = [*_of_versions(name, versions), *(version_tags(own).values() if own else ())]
        wanted = (each for each in map(NotifySettings.model_validate_json, sections) if event in each.events)
        if urls := list(dict.fromkeys(url for each in wanted for url in each.urls)):
            title = f"{name}: {event.replace('_', ' ')}"
            send_in_background(name, urls, title, f"{' '.join(redact_text(text).split())[:1500]}\n{link}".strip())
    except Exception as error:
        logger.warning("No notification was sent: %s", redact_text(str(error)))


def _of_versions(name: str, numbers: Iterable[int]) -> list[str]:
    """The home keeps the latest answer, since an outage of MLflow is a failure that the receivers must hear of."""
    copy = home_folder("notify") / f"{short_hash(name)}.json"
    try:
        client = open_store().client
        if (model := if_exists(lambda: client.get_registered_model(name))) is None:
            return []
        latest = max((int(each.version) for each in model.latest_versions or ()), default=0)
        wanted = {*numbers, latest, int(model.aliases.get(CHAMPION, 0))} - {0}
        found = [if_exists(lambda: client.get_model_version(name, str(number))) for number in wanted]  # noqa: B023
    except Exception:
        return list(json.loads(copy.read_bytes())) if copy.exists() else []
    sections = [each.tags[_TAG] for each in found if each and _TAG in each.tags]
    with suppress(OSError):
        write_private(copy, json.dumps(sections)) if sections else copy.unlink(missing_ok=True)
    return sections
