"""Records a policy at work as a short GIF."""

import contextlib
import itertools
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rlcore import seeds
from rlcore.config import EnvironmentSettings
from rlcore.envs import Recipe, Source, recipe_for
from rlcore.envs.pool import Columns, LocalPool
from rlcore.errors import InputError
from rlcore.evaluation import fitting_interface, play
from rlcore.policy import Policy

SECONDS = 6
FRAME_RATE = 12
WIDTH = 320
MAX_RENDER_SECONDS = 5.0
"""Drawing stops after this long, for environments that plot each frame."""


def may_draw(environment: EnvironmentSettings) -> bool:
    """Whether a recording is worth a try. Nothing is rendered to find out."""
    metadata, draws = _rendering(recipe_for(environment))
    return draws or _offers_frames(metadata)


def _rendering(recipe: Recipe) -> tuple[dict[str, Any], bool]:
    """A plain copy's metadata, and whether it draws frames as it is."""
    env = recipe.build()
    try:
        return env.metadata, env.render_mode == "rgb_array"
    finally:
        if not recipe.is_instance:
            env.close()


def _offers_frames(metadata: dict[str, Any]) -> bool:
    return "rgb_array" in metadata.get("render_modes", ())


def record(policy: Policy, environment: Source | EnvironmentSettings, path: str | Path, seed: int = 0) -> bool:
    """Write the start of the first scored episode to `path`. False if the environment draws no `rgb_array`."""
    recipe = recipe_for(environment)
    interface, (metadata, draws) = fitting_interface(policy, recipe), _rendering(recipe)
    if not draws and (recipe.is_instance or not _offers_frames(metadata)):
        return False
    try:
        pool = LocalPool(recipe, interface, 1, render=not draws)
    except InputError:  # it takes no render_mode
        return False
    rate = metadata.get("render_fps") or 30
    stride, deadline = max(1, round(rate / FRAME_RATE)), time.monotonic() + MAX_RENDER_SECONDS
    frames: list[Image.Image] = []
    steps = itertools.count()

    def act(*inputs: Columns) -> tuple[Columns, Columns]:
        if next(steps) % stride == 0 and (not frames or time.monotonic() < deadline):
            frames.extend(_picture(pool.envs[0].render()))
        return policy.act_batch(*inputs)

    with contextlib.closing(pool):
        first = seeds.episode_seed(seed, seeds.Stream.SCORED_EPISODES, 0)
        play(act, policy.initial_internals(), pool, 1, [first], int(SECONDS * rate))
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
