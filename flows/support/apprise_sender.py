"""Sends one notification through Apprise. It runs as a process of its own, which nothing waits for."""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any

from flows.support import failures
from flows.support.home import home_folder
from rlcore.errors import InputError
from rlcore.secrets.store import resolved

_WAITS = 0, 2, 10
"""The seconds before each attempt."""


def receiver(url: str) -> Any:
    """Apprise's plugin for a URL that may hold references to secrets. The error never shows the URL."""
    from apprise import Apprise

    if (plugin := Apprise.instantiate(resolved(url, "notify.urls").strip())) is None:
        raise InputError("notify.urls: Apprise cannot read one of them. A URL looks like slack://TOKEN/#channel")
    return plugin


def send_in_background(name: str, urls: Sequence[str], title: str, body: str) -> None:
    """The process outlives this one. It shares no pipe with it, so a caller that reads our output does not wait."""
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
    # A worker deletes a flow run's working folder when the run ends.
    place: dict[str, Any] = {"cwd": home_folder(), "env": os.environ | {"RLCORE_HOME": str(home_folder())}}
    process = subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=subprocess.PIPE, **quiet, **place)
    assert process.stdin is not None
    with process.stdin:
        process.stdin.write(json.dumps([name, urls, title, body]).encode())
    threading.Thread(target=process.wait, daemon=True).start()


def _problem_in_sending(url: str, title: str, body: str) -> str | None:
    from apprise import Apprise, NotifyFormat

    try:
        plugin = receiver(url)
    except InputError as error:
        return str(error)
    for seconds in _WAITS:
        time.sleep(seconds)
        if Apprise(plugin).notify(body, title, body_format=NotifyFormat.TEXT):
            return None
    return f"The {plugin.service_name} receiver has not accepted the message {title!r}."


def main(name: str, urls: list[str], title: str, body: str) -> None:
    """A message that does not arrive is recorded as a failure, which `rlcore status` and `rlcore list` show."""
    distinct = {resolved(url, missing_ok=True): url for url in urls}.values()
    with ThreadPoolExecutor(len(distinct)) as threads:
        problems = list(filter(None, threads.map(lambda url: _problem_in_sending(url, title, body), distinct)))
    if problems:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        failures.save(failures.Failure(failures.NOTIFYING, name, now, " ".join(problems), "", ""))
    else:
        failures.clear(failures.NOTIFYING, name)


if __name__ == "__main__":
    main(*json.load(sys.stdin))
