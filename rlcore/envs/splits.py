"""A run's training, validation and test environments."""

from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any

from rlcore.config import Settings
from rlcore.config.run import Split
from rlcore.envs.fingerprint import Fingerprint, combined
from rlcore.envs.inspection import Inspection, inspect
from rlcore.envs.loading import EnvFactory
from rlcore.envs.probe import shares_data
from rlcore.envs.sandboxed import SandboxedEnv
from rlcore.errors import InputError


def inspect_split(
    settings: Settings, split: Split, given: Any = None, driver: str = "host", *, probes: bool = True
) -> Inspection:
    """Inspect one of a run's environments. `given` is a class, a factory or an instance in place of the id."""
    if not settings.has_environment:
        raise InputError("This needs an environment to play, and the experiment has only a dataset.")
    environment = settings.environment_for(split)
    factory = EnvFactory(environment, given if environment.id == settings.environment.id else None, settings.reductions)
    asks_for_one_copy = settings.environment.count == settings.evaluation.count == 1
    try:
        return replace(inspect(factory, driver, asks_for_one_copy, probes), split=split)
    except InputError as error:
        if split == "train":
            raise
        raise InputError(f"evaluation.{split}: {error}") from error.__cause__


def inspect_for_scoring(settings: Settings) -> Inspection:
    """The environment that gives the score, without building the training environment, whose data may be gone."""
    found = inspect_split(settings, settings.scoring_split)
    return found if found.split == "train" else _in_worker(found)


def _in_worker(inspection: Inspection) -> Inspection:
    """In a process of its own, an environment cannot share its data with another split through a global variable."""
    factory = inspection.factory
    moved = replace(factory, settings=factory.settings.model_copy(update={"workers": factory.settings.workers or 1}))
    return replace(inspection, factory=moved)


class Splits:
    """Inspects a run's environments, and refuses those with other spaces than the training environment's.

    The test environment is built and reset here, but takes no step until `scoring` is asked for.
    """

    def __init__(self, settings: Settings, given: Any = None, driver: str = "host") -> None:
        self._settings, self._given = settings, given
        self.training = inspect_split(settings, "train", given, driver)
        self.selection = self._inspect("validation") if settings.selection_split != "train" else self.training
        """The environment that chooses the best policy."""
        self.by_name = {each.split: each for each in (self.training, self.selection)}
        if settings.scoring_split == "test":
            self.by_name["test"] = self._inspect("test", probes=False)

    @cached_property
    def scoring(self) -> Inspection:
        """The environment that gives the score."""
        split = self._settings.scoring_split
        return self._inspect("test") if split == "test" else self.by_name[split]

    @property
    def fingerprint(self) -> Fingerprint:
        """Of all the environments together."""
        return combined(each.fingerprint for each in self.by_name.values())

    def _inspect(self, split: Split, probes: bool = True) -> Inspection:
        training, found = self.training, inspect_split(self._settings, split, self._given, probes=probes)
        ours, theirs = training.interface, found.interface
        problem = ours.mismatch(theirs)
        if not problem and ours.masks.keys() != theirs.masks.keys():
            problem = "only one of them has an action mask"
        for name, spec in () if problem else ours.actions.items():
            if spec != theirs.actions[name]:
                problem = f"its action {name!r} is {spec.describe()}, and here {theirs.actions[name].describe()}"
        if problem:
            raise InputError(f"evaluation.{split} needs the same spaces as the training environment, but {problem}.")
        if not probes or training.factory.is_instance:
            return found
        if not shares_data(training.factory, found.factory, ours, theirs):
            return found
        with closing(SandboxedEnv(training.factory)):  # Building it puts its own data back into global variables.
            return _in_worker(found)
