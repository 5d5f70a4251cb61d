"""Records a policy's episode as a short GIF."""

import contextlib
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rlcore import seeds
from rlcore.config import EnvironmentSettings
from rlcore.envs import Source, factory_for
from rlcore.envs.sandboxed import SandboxedEnv
from rlcore.envs.vector import SyncVectorEnv
from rlcore.errors import InputError
from rlcore.evaluation.episodes import fitting_interface
from rlcore.policy import Policy

SECONDS = 6
FRAME_RATE = 12
WIDTH = 320
MAX_RENDER_SECONDS = 5.0
"""The recording stops after this much real time, since some environments render very slowly."""


def record(policy: Policy, environment: Source | EnvironmentSettings, path: str | Path, seed: int = 0) -> bool:
    """Write the start of the first scoring episode to `path`. Returns False if the environment renders no frames."""
    factory = replace(factory_for(environment), drops_normalizers=True)
    with contextlib.closing(SandboxedEnv(factory)) as built:
        interface = fitting_interface(policy, built.interface(), factory.settings.id)
        metadata, renders_already = built.env.metadata, built.env.render_mode == "rgb_array"
        if not renders_already and (factory.is_instance or not built.can_render):
            return False
    try:
        env = SyncVectorEnv(factory, interface, 1, render=not renders_already)
    except InputError:  # The constructor does not accept `render_mode`.
        return False
    rate = metadata.get("render_fps") or 30
    stride, deadline = max(1, round(rate / FRAME_RATE)), time.monotonic() + MAX_RENDER_SECONDS
    frames: list[Image.Image] = []
    with contextlib.closing(env):
        observations = env.reset([0], [seeds.episode_seed(seed, seeds.Stream.SCORED_EPISODES, 0)])
        internals = {name: value[None] for name, value in policy.initial_internals().items()}
        for step in range(int(SECONDS * rate)):
            if step % stride == 0:
                frames += _as_images(env.copies[0].call(env.copies[0].env.render))
            if time.monotonic() > deadline:
                break
            actions, internals = policy.act_batch(*observations, internals)
            observations, _, terminated, truncated, *_ = env.step([0], actions)
            if terminated[0] or truncated[0]:
                break
    if frames:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        frames[0].save(path, "GIF", save_all=True, append_images=frames[1:], duration=1000 * stride / rate, loop=0)
    return bool(frames)


def _as_images(frame: Any) -> list[Image.Image]:
    if not isinstance(frame, np.ndarray):
        return []
    image = Image.fromarray(frame.astype(np.uint8)).convert("RGB")
    image.thumbnail((WIDTH, WIDTH))
    return [image.quantize(64, Image.Quantize.FASTOCTREE)]
