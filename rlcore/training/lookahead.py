"""Trains on in the background while the latest weights are reported, evaluated and saved."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from rlcore.collectors.base import MetricTable
from rlcore.ops import State

Advance = Callable[[State, np.ndarray, int], tuple[State, MetricTable]]
"""A pure function of the state, a row of hyperparameters for each rollout, and the number of the first rollout."""


class Result(NamedTuple):
    state: State
    metrics: MetricTable
    started: float
    ended: float


class _Call(NamedTuple):
    hyper: np.ndarray
    first: int
    result: Future[Result]


class Lookahead:
    """A queue of calls, each of which begins from the state that the one before has left.

    A result is used only for exactly the arguments that it was computed from, so the queue changes no result.
    """

    def __init__(self, advance: Advance) -> None:
        self._advance, self._thread = advance, ThreadPoolExecutor(1, "rlcore-lookahead")
        self._calls: deque[_Call] = deque()
        self._start: State = {}

    @property
    def sizes(self) -> list[int]:
        """The rollouts of each call."""
        return [len(call.hyper) for call in self._calls]

    def add(self, state: State, hyper: np.ndarray, first: int) -> None:
        """`state` is where an empty queue begins."""
        before = self._calls[-1].result if self._calls else None
        self._start = self._start if before else state

        def call() -> Result:
            started, start = time.perf_counter(), before.result().state if before else state
            return Result(*self._advance(start, hyper, first), started, time.perf_counter())

        self._calls.append(_Call(hyper, first, self._thread.submit(call)))

    def take(self, state: State, hyper: np.ndarray, first: int) -> Result | None:
        """Wait for the first call if it has these arguments. Otherwise all calls are dropped."""
        call = self._calls.popleft() if self._calls else None
        if not (call and state is self._start and first == call.first and np.array_equal(hyper, call.hyper)):
            self.cancel()
            return None
        result = call.result.result()
        self._start = result.state
        return result

    def cancel(self) -> None:
        """A call that has begun runs to its end, but nothing waits for it."""
        while self._calls:
            self._calls.pop().result.cancel()
        self._start = {}

    def close(self) -> None:
        self.cancel()
        self._thread.shutdown(cancel_futures=True)
