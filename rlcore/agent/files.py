"""The format of a saved `Agent`, and what a folder from elsewhere may ask for."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from pydantic import TypeAdapter

from rlcore.algorithms.custom import with_custom_settings
from rlcore.collectors.clock import Counters
from rlcore.config import Settings, changed, resolve
from rlcore.config.run import EnvironmentSettings
from rlcore.envs import EnvFactory, Source
from rlcore.envs.arguments import interface_for
from rlcore.envs.loading import names_code, source_name
from rlcore.policy import storage
from rlcore.policy.arrays import prefixed, under
from rlcore.policy.interface import Interface
from rlcore.policy.storage import Folder
from rlcore.traces import TraceFile
from rlcore.training.checkpoint import Named, require_fit
from rlcore.training.resuming import trusted_settings

FORMAT_VERSION = 1
_PARTS = "state", "position", "memory"


@dataclass(frozen=True)
class Standing:
    """All state that is no array."""

    counters: Counters
    generators: list[Any]
    masked: list[str]
    traces: tuple[TraceFile, ...]
    plain_scalars: bool
    updates_itself: bool
    notes: dict[str, Any]


@dataclass(frozen=True)
class Saved:
    settings: Settings
    interface: Interface
    standing: Standing
    state: Named
    position: Named
    memory: Named


def save(folder: Folder, saved: Saved) -> None:
    data = {
        "settings": saved.settings.model_dump(mode="json"),
        "interface": saved.interface.to_json(),
        "standing": asdict(saved.standing),
    }
    storage.save(folder, "agent", FORMAT_VERSION, data, prefixed(**{part: getattr(saved, part) for part in _PARTS}))


def load(
    folder: Folder,
    environment: Source | None,
    device: str | None,
    recorder: Folder | Mapping[str, Any] | None,
    trust: bool,
) -> tuple[Saved, EnvFactory | None]:
    """The content with the caller's changes, and the environment if it may be built."""
    data, arrays = storage.load(folder, "agent", FORMAT_VERSION)
    with storage.reading(folder):
        settings, interface = Settings.model_validate(data["settings"]), Interface.from_json(data["interface"])
        standing = TypeAdapter(Standing).validate_python(data["standing"])
    changes = {key: value for key, value in (("device", device), ("recorder", recorder)) if value is not None}
    checked = resolve(Settings, {"environment": "-", "training": changes}).training
    settings = trusted_settings(folder, changed(settings, training={"recorder": None}) if recorder else settings, trust)
    settings = changed(settings, training={key: getattr(checked, key) for key in changes})
    section, factory = settings.environment, None
    if not trust and names_code(section):
        section = EnvironmentSettings(id=f"<{section.id.strip('<>')}>", count=section.count)
    if environment is not None:
        named = section.model_copy(update={"id": source_name(environment)})
        factory = EnvFactory(named, None if isinstance(environment, str) else environment)
        require_fit(folder, interface, interface_for(None, None, factory))
        section = named
    elif not section.id.startswith("<"):
        factory = EnvFactory(section)
    settings = with_custom_settings(settings.model_copy(update={"environment": section}))
    return Saved(settings, interface, standing, *(under(f"{part}/", arrays) for part in _PARTS)), factory
