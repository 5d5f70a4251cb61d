"""What a run learns from and is evaluated on: environments, a data set, or both."""

from dataclasses import dataclass
from typing import Any

from rlcore.config import Settings
from rlcore.config.run import Split
from rlcore.datasets import Dataset, load_dataset
from rlcore.envs import Inspection
from rlcore.envs.fingerprint import Fingerprint, combined
from rlcore.envs.splits import Splits
from rlcore.policy import Interface


@dataclass(frozen=True)
class Sources:
    splits: Splits | None
    dataset: Dataset | None
    interface: Interface

    @property
    def environments(self) -> dict[Split, Inspection]:
        return self.splits.by_name if self.splits else {}

    @property
    def is_tensor_code(self) -> bool:
        return bool(self.splits and self.splits.training.compilable)

    @property
    def has_one_copy(self) -> bool:
        """Whether only one copy of the environment can exist at a time."""
        return bool(self.splits and self.splits.training.behavior.copies == "only one")

    def fingerprint(self, with_test: bool = True) -> Fingerprint:
        parts = [each.fingerprint for split, each in self.environments.items() if with_test or split != "test"]
        return combined([*parts, *([self.dataset.fingerprint] if self.dataset else [])])


def open_sources(settings: Settings, given: Any = None, driver: str = "host") -> Sources:
    """Inspect the environments and read the data set. `given` is a class, a factory or an instance."""
    if not settings.dataset:
        splits = Splits(settings, given, driver)
        return Sources(splits, None, splits.training.interface)
    found = Splits(settings, given) if settings.has_environment else None
    dataset = load_dataset(settings.dataset, found.training.interface if found else None)
    return Sources(found, dataset, dataset.interface)
