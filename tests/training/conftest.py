"""Keeps compiled programs for the whole of these tests, which come back to the same few shapes."""

import pytest


@pytest.fixture(autouse=True)
def _keep_programs(monkeypatch):
    monkeypatch.setattr("rlcore.drivers.base.MAX_PROGRAMS", 1000)
