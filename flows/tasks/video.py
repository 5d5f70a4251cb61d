"""Records a video in a process of its own, because a renderer without a screen may hang or crash."""

import logging
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from rlcore.config import EnvironmentSettings, Settings
from rlcore.policy import Policy
from rlcore.secrets.redaction import redact_text

_SECONDS = 60
_VIDEO = "video.gif"

logger = logging.getLogger(__name__)


class Recording:
    """A recording in progress."""

    def __init__(self, policy: Policy, settings: Settings) -> None:
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._folder = Path(self._scratch.name)
        policy.save(self._folder)
        (self._folder / "environment.json").write_bytes(settings.environment.model_dump_json().encode())
        with (self._folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(self._folder), str(settings.evaluation.seed)],
                env=os.environ | {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=log,
            )
        self._deadline = time.monotonic() + _SECONDS

    def wait(self, give_up: Callable[[], bool]) -> Path | None:
        """The video's file, which exists until `close`. None if the environment does not render."""
        while self._process.poll() is None and time.monotonic() < self._deadline and not give_up():
            time.sleep(0.02)
        if self._process.returncode == 0:
            return self._folder / _VIDEO if (self._folder / _VIDEO).exists() else None
        if self._process.returncode is not None:
            lines = (self._folder / "log").read_text(errors="replace").strip().splitlines()
            logger.warning("There is no video, as rendering failed. %s", redact_text("".join(lines[-1:])))
        elif not give_up():
            logger.warning("There is no video, as rendering took over %d seconds.", _SECONDS)
        return None

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._scratch.cleanup()


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # Returns when the parent's end of the pipe closes.
    os._exit(1)


def main(folder: Path, seed: int) -> None:
    from rlcore.evaluation.video import record

    threading.Thread(target=_end_with_parent, daemon=True).start()
    environment = EnvironmentSettings.model_validate_json((folder / "environment.json").read_bytes())
    record(Policy.load(folder), environment, folder / _VIDEO, seed=seed)


if __name__ == "__main__":
    given, sys.argv[1:] = sys.argv[1:], []  # The user's environment may parse a command line of its own.
    main(Path(given[0]), int(given[1]))
