"""Compares the early learning curves of SAC and TD3 on Pendulum with those of Stable-Baselines3, over many seeds.

    python -m benchmarks.curves [sac td3] [--seeds 10] [--set KEY=VALUE]... [--peer PYTHON]

Both libraries get the same networks, batches and gradient steps, and otherwise keep their defaults. Every 1,000 steps
the policy plays the same 10 episodes. With `--peer`, which names a Python with Stable-Baselines3, only that one runs.
"""

import argparse
import json
import subprocess
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

ENVIRONMENT, EVERY, POINTS, EPISODES = "Pendulum-v1", 1000, 5, 10
HIDDEN, BATCH, WARM_UP, RATE, TD3_NOISE = [128, 128], 128, 100, 1e-3, 0.1


def play(act: Callable[[np.ndarray], np.ndarray]) -> float:
    envs = gym.make_vec(ENVIRONMENT, EPISODES, "sync")
    observations, total = envs.reset(seed=10_000)[0], 0.0
    for _ in range(200):
        observations, rewards, *_ = envs.step(act(observations))
        total += float(rewards.mean())
    return total


def our_curve(agent: str, seed: int, assignments: list[str]) -> list[float]:
    from flows.experiment import parse_overrides
    from rlcore import Trainer
    from rlcore.config import Settings, resolve

    own: dict[str, Any] = {"type": agent, "network": {"hidden": HIDDEN}, "batch_size": BATCH, "learning_rate": RATE}
    own |= {"learning_starts": WARM_UP, "rollout_steps": 1, "gradient_steps": 1}
    own |= {"action_noise": TD3_NOISE} if agent == "td3" else {}
    run = {"environment": {"id": ENVIRONMENT, "count": 1}, "training": {"steps": EVERY * POINTS, "seed": seed}}
    curve = []
    with Trainer.from_settings(
        resolve(Settings, run, {"preset": False, "agent": own}, *parse_overrides(assignments))
    ) as trainer:
        for _ in range(POINTS):
            trainer.run(EVERY)
            policy = trainer.policy()
            curve.append(play(lambda observations: policy.predict({"state": observations})["action"]))  # noqa: B023
    return curve


def peer_curve(agent: str, seed: int) -> list[float]:
    import stable_baselines3 as sb3
    from stable_baselines3.common.noise import NormalActionNoise

    noise = NormalActionNoise(np.zeros(1), np.full(1, TD3_NOISE)) if agent == "td3" else None
    model = getattr(sb3, agent.upper())(
        *("MlpPolicy", ENVIRONMENT, RATE),
        **{"batch_size": BATCH, "learning_starts": WARM_UP, "action_noise": noise, "seed": seed, "device": "cpu"},
        policy_kwargs={"net_arch": HIDDEN},
    )
    curve = []
    for _ in range(POINTS):
        model.learn(EVERY, reset_num_timesteps=False)
        curve.append(play(lambda observations: model.predict(observations, deterministic=True)[0]))
    return curve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("agents", nargs="*", default=["sac", "td3"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="try other settings")
    parser.add_argument("--peer", metavar="PYTHON")
    arguments = parser.parse_args()
    for agent in arguments.agents:
        if arguments.peer:
            call = f"[peer_curve({agent!r}, seed) for seed in range({arguments.seeds})]"
            code = f"from benchmarks.curves import json, peer_curve; print(json.dumps({call}))"
            curves = json.loads(subprocess.check_output([arguments.peer, "-c", code]))
        else:
            curves = [our_curve(agent, seed, arguments.set) for seed in range(arguments.seeds)]
        means, errors = np.mean(curves, 0), np.std(curves, 0, ddof=1) / np.sqrt(arguments.seeds)
        cells = [f"{mean:.0f} ± {error:.0f}" for mean, error in zip(means, errors, strict=True)]
        library = "Stable-Baselines3" if arguments.peer else " ".join(["rlcore", *arguments.set])
        print(f"| {agent} | {library} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
