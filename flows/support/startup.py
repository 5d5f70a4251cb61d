"""What the command and its worker processes do as they start: import quickly, and keep the libraries quiet."""

import gc
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rlcore.errors import RlcoreWarning

_LIBRARIES = "absl alembic bs4 httpcore httpx matplotlib mlflow prefect tensorflow urllib3 websockets"


@contextmanager
def without_collection() -> Iterator[None]:
    """Suspend garbage collection during imports, which create millions of lasting objects. That saves seconds."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def silence_libraries(show: Callable[[str], None]) -> None:
    """Hide libraries' logs and warnings unless `RLCORE_DEBUG` is set. Ours and the user's own go to `show`."""

    def show_warning(message: Warning | str, category: type[Warning], filename: str, *_: Any, **__: Any) -> None:
        if issubclass(category, RlcoreWarning) or not ("-packages" in filename or category is ResourceWarning):
            show(str(message))

    if not os.environ.get("RLCORE_DEBUG"):
        os.environ.setdefault("MLFLOW_CONFIGURE_LOGGING", "false")
        os.environ.setdefault("PREFECT_INTERNAL_LOGGING_LEVEL", "CRITICAL")
        warnings.showwarning = show_warning
        for logger in map(logging.getLogger, _LIBRARIES.split()):
            logger.addHandler(logging.NullHandler())
            logger.propagate = False
