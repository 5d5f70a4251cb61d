"""Where rlcore keeps its data."""

import os
from pathlib import Path


def home() -> Path:
    """`RLCORE_HOME`, by default `~/.rlcore`. It need not exist."""
    return Path(os.environ.get("RLCORE_HOME") or "~/.rlcore").expanduser().absolute()
