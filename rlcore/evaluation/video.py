"""Records a policy at work as a short GIF."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rlcore import seeds
from rlcore.config import EnvironmentSettings
from rlcore.envs import Source, factory_for
from rlcore.envs.copies import Copy
from rlcore.envs.vector import SyncVectorEnv
from rlcore.errors import InputError
from rlcore.evaluation.episodes import fitting_interface
from rlcore.policy import Policy

SECONDS = 6
FRAME_RATE = 12
WIDTH = 320
MAX_RENDER_SECONDS = 5.0
"""The recording stops after this long, for environments that plot each frame."""


def may_draw(render_modes: Sequence[str], render_mode: str | None) -> bool:
    """Whether a recording is worth a try, by the environment's attributes of these names."""
    return "rgb_array" in (*render_modes, render_mode)


def record(policy: Policy, environment: Source | EnvironmentSettings, path: str | Path, seed: int = 0) -> bool:
    """Write the start of the first scored episode to `path`. False if the environment draws no `rgb_array`."""
    factory = replace(factory_for(environment), drops_normalizers=True)
    plain = Copy(factory)
    try:
        interface = fitting_interface(policy, plain.interface(), factory.settings.id)
        metadata, draws = plain.env.metadata, plain.env.render_mode == "rgb_array"
    finally:
        plain.close(quietly=True)
    if not draws and (factory.is_instance or not may_draw(metadata.get("render_modes", ()), None)):
        return False
    try:
        pool = SyncVectorEnv(factory, interface, 1, render=not draws)
    except InputError:  # it takes no render_mode
        return False
    rate = metadata.get("render_fps") or 30
    stride, deadline = max(1, round(rate / FRAME_RATE)), time.monotonic() + MAX_RENDER_SECONDS
    frames: list[Image.Image] = []
    with contextlib.closing(pool):
        seen = pool.reset([0], [seeds.episode_seed(seed, seeds.Stream.SCORED_EPISODES, 0)])
        internals = {name: value[None] for name, value in policy.initial_internals().items()}
        for step in range(int(SECONDS * rate)):
            if step % stride == 0:
                frames += _picture(pool.copies[0].call(pool.copies[0].env.render))
            if time.monotonic() > deadline:
                break
            actions, internals = policy.act_batch(*seen, internals)
            seen, _, terminated, truncated, _ = pool.step([0], actions)
            if terminated[0] or truncated[0]:
                break
    if frames:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        frames[0].save(path, "GIF", save_all=True, append_images=frames[1:], duration=1000 * stride / rate, loop=0)
    return bool(frames)


def _picture(frame: Any) -> list[Image.Image]:
    if not isinstance(frame, np.ndarray):
        return []
    image = Image.fromarray(frame.astype(np.uint8)).convert("RGB")
    image.thumbnail((WIDTH, WIDTH))
    return [image.quantize(64, Image.Quantize.FASTOCTREE)]
