"""Times one PPO job in Rejax. It takes the same arguments as `sb3.py`. Rejax cannot schedule the clip range."""

import json
import math
import sys
import time
from typing import Any

import gymnasium as gym
import jax
import numpy as np
import optax
from rejax import PPO


def played(act: Any, name: str, episodes: int) -> float:
    env, total = gym.make(name), 0.0
    for episode in range(episodes):
        state, ended = env.reset(seed=10_000 + episode)[0], False
        while not ended:
            state, reward, *ends, _ = env.step(int(act(state)))
            total, ended = total + float(reward), any(ends)
    return total / episodes


def main(job: dict[str, Any], seed: int) -> None:
    given, size = job["sb3"], job["sb3"]["n_steps"] * job["copies"]
    rollouts, minibatches = math.ceil(job["steps"] / size), size // given["batch_size"]
    steps = rollouts * minibatches * given["n_epochs"]
    jax.block_until_ready(jax.numpy.zeros(1))  # JAX starts up on first use; leave that untimed

    started = time.perf_counter()
    agent = PPO.create(
        env=job["environment"],
        agent_kwargs={"activation": "tanh"},
        total_timesteps=rollouts * size,
        eval_freq=rollouts * size,
        skip_initial_evaluation=True,
        num_envs=job["copies"],
        num_steps=given["n_steps"],
        num_minibatches=minibatches,
        num_epochs=given["n_epochs"],
        gamma=given["gamma"],
        gae_lambda=given["gae_lambda"],
        clip_eps=given["clip_range"]["linear"],
        learning_rate=optax.linear_schedule(given["learning_rate"]["linear"], 0, steps),
        max_grad_norm=0.5,
        ent_coef=0.0,
    ).replace(eval_callback=lambda *_: ())
    state = jax.block_until_ready(jax.jit(agent.train)(jax.random.PRNGKey(seed)))[0]
    seconds = time.perf_counter() - started

    best = jax.jit(lambda x: agent.actor.apply(state.actor_ts.params, x[None], method="_action_dist").mode()[0])
    score = played(lambda x: best(np.asarray(x)), job["environment"], job["episodes"])
    print(json.dumps({"seconds": seconds, "gradient_steps": int(state.actor_ts.step), "return": score}))


if __name__ == "__main__":
    main(json.loads(sys.argv[2]), int(sys.argv[3]))
