"""Times the calls of a method."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

Spans = list[tuple[float, float]]


@contextmanager
def clocking(owner: type, name: str, spans: Spans) -> Iterator[None]:
    """Within the block, each call of the method `owner.name` appends its start and end times to `spans`."""
    method = getattr(owner, name)

    def call(*arguments: Any, **keywords: Any) -> Any:
        started = time.perf_counter()
        result = method(*arguments, **keywords)
        spans.append((started, time.perf_counter()))
        return result

    with mock.patch.object(owner, name, call):
        yield


def total(spans: Spans) -> float:
    return sum(end - start for start, end in spans)
