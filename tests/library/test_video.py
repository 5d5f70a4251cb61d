"""Recording a policy."""

import numpy as np
import pytest
from library.kit import Spaces, policy_for
from PIL import Image, ImageSequence

from rlcore.evaluation import video

pytestmark = pytest.mark.quick


class Fading(Spaces):
    """Never ends, and gets brighter with each step."""

    def __init__(self, render_mode=None):
        super().__init__()
        self.metadata, self.render_mode = {"render_modes": ["rgb_array"], "render_fps": 24}, render_mode

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.steps += 1
        return np.zeros(3), 0.0, False, False, {}

    def render(self):
        return np.full((100, 640, 3), self.steps, np.uint8) if self.render_mode else None


@pytest.mark.parametrize("environment", [Fading, lambda: Fading("rgb_array"), Fading("rgb_array")])
def test_video_is_short_small_and_in_real_time(environment, tmp_path, monkeypatch):
    monkeypatch.setattr(video, "MAX_RENDER_SECONDS", np.inf)
    path = tmp_path / "new" / "policy.gif"
    assert video.record(policy_for(Fading), environment, path)
    with Image.open(path) as gif:
        assert gif.size == (320, 50)
        frames = [(f.convert("L").getpixel((0, 0)), f.info["duration"]) for f in ImageSequence.Iterator(gif)]
    assert frames == [(step, 80) for step in range(0, 144, 2)]


def test_slow_drawing_leaves_a_shorter_video(tmp_path, monkeypatch):
    monkeypatch.setattr(video, "MAX_RENDER_SECONDS", -1)
    assert video.record(policy_for("CartPole-v1"), "CartPole-v1", tmp_path / "policy.gif")
    with Image.open(tmp_path / "policy.gif") as gif:
        assert (gif.n_frames, gif.width) == (1, 320)


@pytest.mark.parametrize("environment", [Spaces, lambda: Fading(), Fading()])
def test_environment_that_draws_nothing_leaves_no_file(environment, tmp_path):
    assert not video.record(policy_for(Spaces), environment, tmp_path / "policy.gif")
    assert not list(tmp_path.iterdir())
