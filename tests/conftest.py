"""Keeps every test away from the user's data, servers and screen."""

import gc
import os
import random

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
# passes stay the same.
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
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RLCORE_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("RLCORE_COMPILE_CACHE", os.environ.get("RLCORE_COMPILE_CACHE", str(shared / "xla")))
        patch.setenv("RLCORE_TEST_SHARED", str(shared))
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
        monkeypatch.setattr("rlcore.algorithms.programs.MAX_PROGRAMS", 1000)


@pytest.fixture(autouse=True)
def _short_collections():
    """Kept programs are millions of objects. Each test's garbage goes, and what it leaves is not searched again."""
    yield
    gc.collect()
    gc.freeze()


_OWN_SERVERS = (
    "recovery overnight promotion operating unattended habits evidence tutorial seeds soak ray resume disk serving "
    "tune logs own_loop drift"
)
"""The pipeline's test files that need no first runs, the longest first."""
_AGENT_FAMILIES = {"vpg a2c trpo": "gradients", "c51 rainbow naf": "values", "ddpg td3 sac": "actors"}


def _group(item):
    folder, name = item.path.parent.name, item.path.stem.removeprefix("test_")
    if folder == "pipeline":
        own = name if name in _OWN_SERVERS.split() else "pipeline"
        return f"{own}-{item.cls.__name__}" if item.cls else own
    if folder not in ("training", "own_loop", "migration"):
        return f"formats-{name}" if folder == "formats" else f"short-{folder}-{name}"
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    agent = parameters.get("agent", parameters.get("kind"))
    family = next((family for agents, family in _AGENT_FAMILIES.items() if agent in agents.split()), None)
    return family or ("dqn" if agent == "dqn" else f"{folder}-tests")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share compiled programs or servers stay in one process, and the longest groups begin first."""
    order = ["training", *_OWN_SERVERS.split()[:4], "pipeline", "dqn", *_AGENT_FAMILIES.values(), *_OWN_SERVERS.split()]
    order += ["formats", "migration", "short"]  # Many short groups at the end let all processes finish together.
    groups = {item: _group(item) for item in items}
    for item, group in groups.items():
        item.add_marker(pytest.mark.xdist_group(group))
    if "PYTEST_XDIST_WORKER" in os.environ:
        items.sort(key=lambda item: order.index(groups[item].partition("-")[0]))
