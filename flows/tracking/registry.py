"""The model registry: names, versions and the champion."""

import hashlib
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from mlflow.entities.model_registry import ModelVersion

from flows.analysis.statistics import Sample
from flows.tracking.store import Store, all_pages, if_exists, store_lock, unless_exists
from rlcore.errors import InputError

CHAMPION = "champion"
LOG_SPLIT = "log"
"""The `split` of a run or a version that has no score, but only an estimate from a log."""
NO_PROMOTION_TAG = "mlflow.rlcore.no_promotion"
"""On a run that was started with `promote=False`, and on its versions. They become champion only on request."""


@dataclass(frozen=True)
class Version:
    """One version of a registered model."""

    name: str
    number: int

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.number}"

    @property
    def promote_command(self) -> str:
        return f"rlcore promote {shlex.quote(f'{self.name}/{self.number}')}"


def model_name(name: str) -> str:
    """The registered model for an experiment's name.

    It is the name itself if that can stand in a `models:/` URI. Other names become their letters and digits
    plus a short hash, which keeps `a/b` and `a:b` apart.
    """
    if re.fullmatch(r"\w([\w .+-]*[\w+-])?", name):
        return name
    words = re.findall(r"\w+", name)
    return "-".join([*words, hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]])


def resolve_model(store: Store, model: str) -> str:
    """The URI of `NAME`, `NAME@alias`, `NAME/3` or a model URI. An alias is pinned to its version."""
    if model.startswith("runs:/") or re.fullmatch(r"models:/m-[0-9a-f]{32}", model):
        return model
    client, text = store.client, model.removeprefix("models:/")
    readings = [(text, f"@{CHAMPION}")]  # A name may itself end in what looks like a version.
    if match := re.fullmatch(r"(.+)(@[\w-]+|/\d{1,9}|/latest)", text):
        readings.append((match[1], match[2]))
    for given, suffix in readings:
        name = model_name(given)
        registered = if_exists(lambda: client.get_registered_model(name))  # noqa: B023
        if registered is None:
            continue
        if suffix[0] == "@" and (aliased := registered.aliases.get(suffix[1:])):
            return Version(name, int(aliased)).uri
        numbers = version_numbers(store, name)
        wanted = {f"/{number}": number for number in numbers} | {"/latest": max(numbers, default=0)}
        if number := wanted.get(suffix):
            return Version(name, number).uri
        choices = ", ".join([*(f"@{alias}" for alias in registered.aliases), *(f"/{n}" for n in numbers[-5:])])
        raise InputError(f"there is no {given}{suffix}; the model has {choices or 'no versions'}")
    raise _unknown(store, readings[-1][0])


def find_version(store: Store, name: str, run_id: str, steps: int) -> Version | None:
    """The version that the run has already registered at `steps`, if it was interrupted after doing so."""
    for version in store.client.search_model_versions(f"run_id = '{run_id}'"):
        if version.name == model_name(name) and version.tags.get("steps") == str(steps):
            return Version(version.name, int(version.version))
    return None


def register(store: Store, name: str, run_id: str, model_id: str, tags: Mapping[str, object]) -> Version:
    """Add a logged model to the experiment's registered model."""
    name, client = model_name(name), store.client
    with store_lock():
        unless_exists(lambda: client.create_registered_model(name))
        text_tags = {key: str(value) for key, value in tags.items()}
        created = client.create_model_version(name, f"models:/{model_id}", run_id, text_tags, model_id=model_id)
    return Version(name, int(created.version))


def champion_of(store: Store, name: str) -> Version | None:
    """The champion of the registered model `name`, if it has one."""
    number = store.client.get_registered_model(name).aliases.get(CHAMPION)
    return Version(name, int(number)) if number else None


def parse_version(uri: str) -> Version | None:
    match = re.fullmatch(r"models:/(.+)/(\d+)", uri)
    return Version(match[1], int(match[2])) if match else None


def version_of(store: Store, model: str) -> Version:
    """The registered version that `NAME`, `NAME@alias`, `NAME/3` or such a URI stands for."""
    if version := parse_version(resolve_model(store, model)):
        return version
    raise InputError(f"{model} is not registered; name a version, as in NAME/3")


def registered_name(store: Store, name: str) -> str:
    """The registered model of an experiment. Raises InputError if there is none."""
    if if_exists(lambda: store.client.get_registered_model(model_name(name))) is None:
        raise _unknown(store, name)
    return model_name(name)


def require_champion(store: Store, name: str) -> Version:
    if champion := champion_of(store, registered_name(store, name)):
        return champion
    raise InputError(f"{name} has no champion; train it, or choose one with `rlcore promote`")


def _unknown(store: Store, name: str) -> InputError:
    known = ", ".join(found.name for found in store.client.search_registered_models(max_results=10))
    return InputError(f"there is no model {name!r} in {store.uri}" + (f"; it has {known}" if known else ""))


def versions(store: Store, name: str) -> list[ModelVersion]:
    return all_pages(partial(store.client.search_model_versions, f"name = '{name}'"))


def version_numbers(store: Store, name: str) -> list[int]:
    return sorted(int(version.version) for version in versions(store, name))


def has_only_an_estimate(store: Store, version: Version) -> bool:
    return bool(store.client.get_model_version(version.name, str(version.number)).tags.get("split") == LOG_SPLIT)


def recorded_score(store: Store, version: Version) -> Sample:
    """The score with which the version was registered."""
    tags = store.client.get_model_version(version.name, str(version.number)).tags
    return Sample(
        float(tags.get("return_mean", "nan")), float(tags.get("return_std", "nan")), int(tags.get("episodes", 0))
    )
