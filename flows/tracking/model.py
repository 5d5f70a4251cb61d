"""The MLflow model: a policy, the NumPy code that runs it, and what it takes to train on from it."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
import numpy as np
from mlflow.entities import LoggedModelOutput
from mlflow.models import Model, ModelSignature
from mlflow.types import Schema, TensorSpec

import rlcore.policy
from flows.analysis.drift import InputStatistics
from flows.experiment import Experiment, dump_experiment, load_stored
from flows.tracking import fingerprints
from flows.tracking.registry import Version
from flows.tracking.runs import EXPERIMENT_FILE
from flows.tracking.store import Store
from rlcore.envs.fingerprint import Fingerprint
from rlcore.errors import InputError, TrainingError
from rlcore.policy import Policy

LOGGED_NAME = "policy"
_DATA, _INPUTS = "rlcore", "inputs.json"


@dataclass(frozen=True)
class ModelFiles:
    """The files that rlcore adds to an MLflow model's folder."""

    root: Path

    @property
    def policy(self) -> Path:
        return self.root / "policy"

    @property
    def learner(self) -> Path:
        """The learner's state at the evaluation that chose the policy."""
        return self.root / "learner"

    def fingerprint(self) -> Fingerprint | None:
        """The fingerprint of the environments on which the model was trained, chosen and scored."""
        return fingerprints.read(self.root / fingerprints.FILE)

    def inputs(self) -> InputStatistics | None:
        """The observations in the episodes of the score, or in the log. None if the model was stored without them."""
        file = self.root / _INPUTS
        return InputStatistics(**json.loads(file.read_bytes())) if file.is_file() else None

    def experiment(self) -> Experiment:
        return load_stored(self.root / EXPERIMENT_FILE)


def download_model(uri: str, folder: Path) -> ModelFiles:
    """Fetch a model's data into `folder`. None of its code runs."""
    try:
        model = Path(mlflow.artifacts.download_artifacts(uri, dst_path=str(folder)))
    except (mlflow.MlflowException, OSError) as error:
        raise InputError(f"cannot fetch the model {uri}: {error}") from None
    files = ModelFiles(model / "data" / _DATA)
    if not files.policy.is_dir():
        raise InputError(f"{uri} is not a model that rlcore trained")
    return files


@dataclass(frozen=True)
class LoadedModel:
    version: Version
    policy: Policy
    experiment: Experiment
    fingerprint: Fingerprint | None
    inputs: InputStatistics | None


def fetch(version: Version) -> LoadedModel:
    with tempfile.TemporaryDirectory() as folder:
        files = download_model(version.uri, Path(folder))
        return LoadedModel(version, Policy.load(files.policy), files.experiment(), files.fingerprint(), files.inputs())


def fetch_policy(uri: str) -> Policy:
    with tempfile.TemporaryDirectory() as folder:
        return Policy.load(download_model(uri, Path(folder)).policy)


def log_model(
    store: Store,
    run_id: str,
    step: int,
    policy: Policy,
    save_learner: Callable[[Path], None],
    experiment: Experiment,
    fingerprint: Fingerprint | None,
    inputs: InputStatistics | None,
) -> str:
    """Log the policy as an output of the run, once it has loaded and acted. Returns the model's id."""
    client, run = store.client, store.client.get_run(run_id)
    logged = client.create_logged_model(run.info.experiment_id, LOGGED_NAME, run_id, params=run.data.params)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            files = ModelFiles(Path(scratch) / _DATA)
            policy.save(files.policy)
            save_learner(files.learner)
            (files.root / EXPERIMENT_FILE).write_text(dump_experiment(experiment), encoding="utf-8")
            if fingerprint:
                (files.root / fingerprints.FILE).write_text(fingerprints.text_of(fingerprint), encoding="utf-8")
            if inputs:
                (files.root / _INPUTS).write_text(json.dumps(asdict(inputs)))
            identity = Model(logged.artifact_location, run_id, model_uuid=logged.model_id, model_id=logged.model_id)
            folder = _package(policy, files, identity, Path(scratch))
            client.log_model_artifacts(logged.model_id, str(folder))
            _check_that_it_loads(folder, policy)
    except BaseException:
        client.finalize_logged_model(logged.model_id, "FAILED")
        raise
    client.finalize_logged_model(logged.model_id, "READY")
    client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, step)])
    return str(logged.model_id)


def _package(policy: Policy, files: ModelFiles, identity: Model, scratch: Path) -> Path:
    example = policy.example()
    identity.signature = ModelSignature(_schema(example), _schema(policy.predict(example)))
    # MLflow would refuse float64 for float32, and knows no optional tensors. This flag, which it stores in
    # the MLmodel file, says that the model checks its own input.
    identity.signature._is_signature_from_type_hint = True
    code = _bundle_code(scratch)
    packages = ["mlflow", "numpy", *(("tensorflow", "keras") if policy.needs_tensorflow else ())]
    mlflow.pyfunc.save_model(
        str(scratch / "model"),
        loader_module=f"{code.name}.pyfunc",
        data_path=str(files.root),
        code_paths=[str(code)],
        mlflow_model=identity,
        signature=identity.signature,
        input_example=example,
        pip_requirements=[f"{package}=={version(package)}" for package in packages],
    )
    return scratch / "model"


def _schema(columns: Mapping[str, np.ndarray]) -> Schema:
    return Schema([TensorSpec(array.dtype, (-1, *array.shape[1:]), name) for name, array in columns.items()])


def _bundle_code(scratch: Path) -> Path:
    """Copy `rlcore.policy` under a name that holds its hash, so that one process can load models of two releases."""
    package = Path(rlcore.policy.__file__).parent
    sources = {file.relative_to(package).as_posix(): file.read_bytes() for file in package.rglob("*.py")}
    sources["pyfunc.py"] = Path(__file__).with_name("pyfunc.py").read_bytes()
    bundle = scratch / f"rlcore_policy_{hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:12]}"
    for name, source in sources.items():
        (bundle / name).parent.mkdir(parents=True, exist_ok=True)
        (bundle / name).write_bytes(source)
    return bundle


def _check_that_it_loads(folder: Path, policy: Policy) -> None:
    """Load the packaged model and compare its actions. MLflow itself would register a model that cannot load."""
    example = policy.example()
    answer = mlflow.pyfunc.load_model(str(folder), suppress_warnings=True).predict(example)
    for name, expected in policy.predict(example).items():
        if policy.actor.samples and name in policy.interface.actions:  # Samples will differ.
            expected = answer[name].astype(expected.dtype).reshape(expected.shape)
        if not np.array_equal(answer[name], expected, equal_nan=True):
            raise TrainingError(f"the packaged model's {name!r} differs from the policy's")
