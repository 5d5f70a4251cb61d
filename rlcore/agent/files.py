"""The format of a saved `Agent`, and what an untrusted folder may ask for."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from pydantic import TypeAdapter

from rlcore.algorithms.custom import with_custom_settings
from rlcore.config import Settings, changed
from rlcore.config.run import EnvironmentSettings
from rlcore.envs import EnvFactory, Source
from rlcore.envs.arguments import interface_for
from rlcore.envs.loading import source_name, untrusted_id
from rlcore.policy import Folder, Interface, storage
from rlcore.traces import TraceFile
from rlcore.training.checkpoint import Snapshot, require_fit
from rlcore.training.schedules import Counters
from rlcore.training.settings import environment_object, trusted_settings, with_training_changes

FORMAT_VERSION = 1


@dataclass
class SavedCounters(Counters):
    fresh: int = 0
    """Steps since the last update."""
    overrides: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Metadata:
    """All state that is not an array."""

    counters: SavedCounters
    generators: list[Any]
    masked: list[str]
    traces: tuple[TraceFile, ...]
    plain_scalars: bool
    updates_itself: bool
    notes: dict[str, Any]


@dataclass(frozen=True)
class SavedAgent:
    settings: Settings
    interface: Interface
    metadata: Metadata
    snapshot: Snapshot


def save(folder: Folder, saved: SavedAgent) -> None:
    data = {
        "settings": saved.settings.model_dump(mode="json"),
        "interface": saved.interface.to_json(),
        "standing": asdict(saved.metadata),
    }
    storage.save(folder, "agent", FORMAT_VERSION, data, saved.snapshot.flattened())


def load(
    folder: Folder,
    environment: Source | None,
    device: str | None,
    recorder: Folder | Mapping[str, Any] | None,
    trust: bool,
) -> tuple[SavedAgent, EnvFactory | None]:
    """The content with the caller's changes, and the environment if it may be built."""
    data, arrays = storage.load(folder, "agent", FORMAT_VERSION)
    with storage.reading(folder):
        settings, interface = Settings.model_validate(data["settings"]), Interface.from_json(data["interface"])
        metadata = TypeAdapter(Metadata).validate_python(data["standing"])
    settings = trusted_settings(folder, changed(settings, training={"recorder": None}) if recorder else settings, trust)
    settings = with_training_changes(settings, device=device, recorder=recorder)
    section, factory = settings.environment, None
    if not trust and untrusted_id(section):
        section = EnvironmentSettings(id=f"<{section.id.strip('<>')}>", count=section.count)
    if environment is not None:
        named = section.model_copy(update={"id": source_name(environment)})
        factory = EnvFactory(named, environment_object(environment))
        require_fit(folder, interface, interface_for(None, None, factory))
        section = named
    elif not section.id.startswith("<"):
        factory = EnvFactory(section)
    settings = with_custom_settings(settings.model_copy(update={"environment": section}))
    return SavedAgent(settings, interface, metadata, Snapshot.from_flattened(arrays)), factory
