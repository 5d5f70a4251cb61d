"""Keeps every test away from the user's data, servers and screen."""

import gc
import os
import random
import re

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

# Set on import: libraries read these as test modules load them, and fixtures of a wider scope run first.
for name in [name for name in os.environ if name.startswith(("MLFLOW_", "PREFECT_", "TF_CPP_"))]:
    del os.environ[name]
os.environ.update(
    DO_NOT_TRACK="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    SDL_AUDIODRIVER="dummy",
    SDL_VIDEODRIVER="dummy",
)
# Most tests run a tiny program briefly, and LLVM's optimiser would take half of their time. The graph and XLA's own
# passes stay the same. The commands that `tests/pipeline` runs compile as they do for users.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
gc.set_threshold(50_000)  # Tracing makes many objects and little garbage.
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("seeded")
# Hypothesis also draws the literals of whichever modules a worker has imported, which no seed fixes.
providers._get_local_constants = lambda: providers._local_constants


@pytest.fixture(scope="session", autouse=True)
def _session_home(tmp_path_factory):
    """A home for fixtures that outlive one test, and one compile cache for all homes and workers."""
    own = tmp_path_factory.getbasetemp()
    cache = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "xla"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RLCORE_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("RLCORE_COMPILE_CACHE", os.environ.get("RLCORE_COMPILE_CACHE", str(cache)))
        yield


@pytest.fixture(autouse=True)
def _test_home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("RLCORE_HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture(autouse=True)
def _same_luck():
    """Some environments draw from the global generators, as users' do."""
    random.seed(0)
    np.random.seed(0)


@pytest.fixture(autouse=True)
def _keep_programs(request, monkeypatch):
    """The tests that train come back to the same few shapes, so their compiled programs are all kept."""
    if request.path.parent.name in ("training", "own_loop", "migration"):
        monkeypatch.setattr("rlcore.drivers.programs.MAX_PROGRAMS", 1000)


@pytest.fixture(autouse=True)
def _short_collections():
    """Kept programs are millions of objects. Each test's garbage goes, and what it leaves is not searched again."""
    yield
    gc.collect()
    gc.freeze()


_OWN_SERVERS = "overnight|recovery|promotion|resume|seeds|tune|ray|disk|soak|tutorial"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Tests that share compiled programs or servers stay in one process. The long ones must be asked for."""
    if not (config.option.markexpr or config.option.file_or_dir or config.option.keyword):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]
    for item in items:
        folder = item.path.parent.name
        own = item.path.stem if folder == "pipeline" and re.fullmatch(f"test_({_OWN_SERVERS})", item.path.stem) else ""
        item.add_marker(pytest.mark.xdist_group(folder + own))
