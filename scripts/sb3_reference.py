"""Writes tests/reference/sb3.json: the inputs and results of one update of Stable-Baselines3's PPO, DQN, SAC and TD3.

tests/library/test_sb3_reference.py compares rlcore with that file. This script does not import rlcore. Run it in a
virtual environment of its own, in which a CPU build of PyTorch is enough:

    python -m venv .venv-sb3
    .venv-sb3/bin/pip install torch==2.13.0 stable-baselines3==2.9.2 gymnasium==1.4.0
    .venv-sb3/bin/python scripts/sb3_reference.py

Stable-Baselines3 (SB3) fills its own buffer and runs its own `train()`, and nothing in it is patched. The script
finds out which samples and which noise `train()` drew by drawing them again from the same seed.

For each case the file holds:

    settings   the arguments of SB3's constructor
    rollout    the transitions, as [time, environment copy, ...]
    samples    for each gradient step, the transitions that it used, numbered `time * copies + copy`
    noise      for each gradient step, the standard normal arrays that it drew, in SB3's order
    before     the weights before the update, under rlcore's names and in rlcore's layout
    after      the same after the update, with Adam's moments and step counts
    logged     what SB3 logged under `train/`, averaged over the gradient steps
"""

import json
from collections import defaultdict
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv

FILE = Path(__file__).resolve().parents[1] / "tests" / "reference" / "sb3.json"
DISCRETE, CONTINUOUS = gym.spaces.Discrete(3), gym.spaces.Box(-1, 1, (2,))
STEPS, GRADIENT_STEPS = 16, 4
ENDINGS = {3: (True, False), 7: (False, True), 8: (True, False), 11: (True, True), 13: (False, True)}
"""`(terminated, truncated)` by the number of the step. The rollout stops in the middle of an episode."""

# Rates are high and limits are low, so that every term and every kind of clipping changes the result.
NETWORK = {"net_arch": [8, 6]}
LARGE_EPSILON = NETWORK | {"optimizer_kwargs": {"eps": 1e-3}}
COMMON = {"learning_rate": 0.02, "gamma": 0.9, "batch_size": 16}
PPO_SETTINGS = COMMON | {
    "n_steps": STEPS,
    "n_epochs": 3,
    "gae_lambda": 0.8,
    "clip_range": 0.1,
    "ent_coef": 0.05,
    "vf_coef": 0.4,
    "max_grad_norm": 0.9,
    "policy_kwargs": LARGE_EPSILON,
}
DQN_SETTINGS = COMMON | {"tau": 0.7, "target_update_interval": 2, "max_grad_norm": 0.7, "policy_kwargs": LARGE_EPSILON}
SAC_SETTINGS = COMMON | {"tau": 0.1, "ent_coef": "auto_0.3", "policy_kwargs": NETWORK}
TD3_SETTINGS = COMMON | {"tau": 0.1, "target_policy_noise": 0.6, "target_noise_clip": 0.7, "policy_kwargs": NETWORK}

Read = Callable[[torch.Tensor], torch.Tensor]
Arrays = dict[str, np.ndarray]


class RandomEnvironment(gym.Env):
    """Gives random observations and rewards, ends episodes at `ENDINGS`, and records its transitions."""

    observation_space = gym.spaces.Box(-1, 1, (3,))

    def __init__(self, action_space: gym.Space, copy: int) -> None:
        self.action_space, self.copy = action_space, copy
        self.rng = np.random.default_rng(copy)
        self.transitions: list[dict[str, Any]] = []

    def observe(self) -> np.ndarray:
        self.state = self.rng.uniform(-1, 1, 3).astype(np.float32)
        return self.state

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        self.age = 0
        return self.observe(), {}

    def step(self, action: Any) -> tuple:
        state, next_state, reward = self.state, self.observe(), np.float32(self.rng.normal())
        terminated, truncated = ENDINGS.get(len(self.transitions) + 1 + self.copy, (False, False))
        outcome = {"reward": reward, "terminated": terminated, "truncated": truncated}
        self.transitions.append({"states": state, "next_states": next_state, "age": self.age, **outcome})
        self.age += 1
        return next_state, reward, terminated, truncated, {}


def build(algorithm: type[BaseAlgorithm], action_space: gym.Space, copies: int, settings: dict) -> Any:
    """A model whose weights are all random, so that biases matter and target networks differ from the online ones."""
    environment = DummyVecEnv([lambda copy=copy: RandomEnvironment(action_space, copy) for copy in range(copies)])
    own_settings = json.loads(json.dumps(settings))  # SB3 adds to `policy_kwargs`
    model = algorithm("MlpPolicy", environment, seed=0, device="cpu", **own_settings)
    for parameter in model.policy.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    if isinstance(model, SAC | TD3):
        # With their means at 0, each of the two critics is the lower one for some of the samples.
        inputs = 2 * torch.rand(256, 5) - 1
        for critic in (*model.critic.q_networks, *model.critic_target.q_networks):
            critic[-1].bias.data -= critic(inputs).mean().item()
    return model


def rollout_of(model: Any, actions: np.ndarray) -> Arrays:
    copies = model.env.get_attr("transitions")
    steps = list(zip(*copies, strict=True))
    rollout = {name: np.array([[copy[name] for copy in step] for step in steps]) for name in copies[0][0]}
    space = model.action_space
    return rollout | {"actions": actions.reshape(STEPS, len(copies), *space.shape).astype(space.dtype)}


def weights_of(model: Any, read: Read = lambda parameter: parameter) -> Arrays:
    """`read(parameter)` for all of a model's parameters, under rlcore's names and in rlcore's layout."""
    found: dict[str, torch.Tensor] = {}

    def add(path: str, *modules: torch.nn.Module, head: str = "head") -> None:
        layers = [layer for module in modules for layer in module.modules() if isinstance(layer, torch.nn.Linear)]
        for name, layer in zip(("0", "1", head), layers, strict=True):
            found[f"{path}/{name}/kernel"], found[f"{path}/{name}/bias"] = read(layer.weight).T, read(layer.bias)

    policy = model.policy
    if isinstance(model, PPO):
        add("actor", policy.mlp_extractor.policy_net, policy.action_net, head="head/action")
        add("critic", policy.mlp_extractor.value_net, policy.value_net)
        if model.action_space == CONTINUOUS:
            found["actor/head/action/log_std"] = read(policy.log_std)
    elif isinstance(model, DQN):
        add("actor", policy.q_net, head="head/action")
        add("target/actor", policy.q_net_target, head="head/action")
    else:
        for index in range(2):
            add(f"critic/q{index}", policy.critic.q_networks[index])
            add(f"target/critic/q{index}", policy.critic_target.q_networks[index])
    if isinstance(model, TD3):
        add("actor", policy.actor, head="head/action")
        add("target/actor", policy.actor_target, head="head/action")
    elif isinstance(model, SAC):
        mean, log_std = policy.actor.mu, policy.actor.log_std
        add("actor", policy.actor.latent_pi, mean, head="head/action")
        # rlcore has one output layer, in which each element's mean is followed by its log standard deviation.
        for name, extra in (("kernel", read(log_std.weight).T), ("bias", read(log_std.bias))):
            path = f"actor/head/action/{name}"
            found[path] = torch.stack([found[path], extra], -1).flatten(-2)
        found["temperature/log"] = read(model.log_ent_coef)[0]
    return {name: tensor.detach().numpy().copy() for name, tensor in found.items()}


def adam_state(model: Any, path: str, optimizer: torch.optim.Optimizer, *prefixes: str) -> Arrays:
    """The state of the optimiser of the weights under `prefixes`. rlcore joins their moments, sorted by name."""

    def moment(key: str) -> np.ndarray:
        arrays = weights_of(model, lambda parameter: optimizer.state.get(parameter, {}).get(key, parameter * np.nan))
        return np.concatenate([arrays[name].ravel() for name in sorted(arrays) if name.startswith(prefixes)])

    count = next(iter(optimizer.state.values()))["step"].numpy()
    return {f"{path}/first": moment("exp_avg"), f"{path}/second": moment("exp_avg_sq"), f"{path}/count": count}


def state_of(model: Any) -> Arrays:
    state = weights_of(model)
    if isinstance(model, PPO | DQN):
        return state | adam_state(model, "optimizer", model.policy.optimizer, "actor/", "critic/")
    state |= adam_state(model, "optimizer/actor", model.actor.optimizer, "actor/")
    state |= adam_state(model, "optimizer/critic", model.critic.optimizer, "critic/")
    if isinstance(model, SAC):
        state |= adam_state(model, "optimizer/temperature", model.ent_coef_optimizer, "temperature/")
    return state


def take_logged(model: Any) -> dict[str, float]:
    logged = model.logger.name_to_value
    values = {name.removeprefix("train/"): float(value) for name, value in logged.items() if name.startswith("train/")}
    model.logger.dump()
    return values


def seed(value: int) -> None:
    np.random.seed(value)
    torch.manual_seed(value)


def ppo_case(action_space: gym.Space, copies: int = 2) -> dict[str, Any]:
    model = build(PPO, action_space, copies, PPO_SETTINGS)
    before = weights_of(model)
    seed(0)
    model.learn(STEPS * copies)  # one rollout, and one call of train()
    seed(0)
    order = np.array([np.random.permutation(STEPS * copies) for _ in range(model.n_epochs)])
    copy, time = np.divmod(order.reshape(-1, model.batch_size), STEPS)

    def by_time(flat: np.ndarray) -> np.ndarray:
        """`train()` leaves the buffer flattened, with one copy's steps after another's."""
        return flat.reshape(copies, STEPS, -1).swapaxes(0, 1)

    return {
        "settings": PPO_SETTINGS,
        "rollout": rollout_of(model, by_time(model.rollout_buffer.actions)),
        "advantages": by_time(model.rollout_buffer.advantages)[..., 0],
        "returns": by_time(model.rollout_buffer.returns)[..., 0],
        "samples": time * copies + copy,
        "before": before,
        "after": state_of(model),
        "logged": take_logged(model),
    }


def replay_case(algorithm: type[BaseAlgorithm], settings: dict[str, Any]) -> dict[str, Any]:
    action_space = DISCRETE if algorithm is DQN else CONTINUOUS
    model = build(algorithm, action_space, 1, settings | {"buffer_size": 100, "learning_starts": 2 * STEPS})
    parameters = {name: tensor.clone() for name, tensor in model.policy.state_dict().items()}
    model.learn(STEPS)  # only fills the buffer, as it ends before `learning_starts`
    model.policy.load_state_dict(parameters)  # DQN has moved its target network meanwhile
    before, samples, noise, logged = weights_of(model), [], [], defaultdict(list)
    for step in range(GRADIENT_STEPS):
        seed(step)
        model.train(gradient_steps=1, batch_size=model.batch_size)
        model._on_step()  # DQN moves its target network here, which SB3 calls after each environment step
        seed(step)
        samples.append(np.random.randint(0, STEPS, model.batch_size))
        draws = {DQN: 0, TD3: 1, SAC: 2}[algorithm]
        noise.append([torch.randn(model.batch_size, *action_space.shape).numpy() for _ in range(draws)])
        for name, value in take_logged(model).items():
            logged[name].append(value)
    return {
        "settings": settings,
        "rollout": rollout_of(model, model.replay_buffer.actions[:STEPS]),
        "samples": np.array(samples),
        "noise": np.array(noise),
        "before": before,
        "after": state_of(model),
        "logged": {name: np.mean(values) for name, values in logged.items()},
    }


def to_json(value: Any, indent: str = "") -> str:
    """JSON with one array a line, and each float32 in the fewest digits that give it back exactly."""
    if isinstance(value, dict):
        lines = [f'{indent}  "{name}": {to_json(item, indent + "  ")}' for name, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, np.ndarray):
        value = (value.astype(str).astype(float) if value.dtype == np.float32 else value).tolist()
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def main() -> None:
    reference = {
        "versions": {name: version(name) for name in ("stable-baselines3", "torch", "gymnasium", "numpy")},
        "ppo-discrete": ppo_case(DISCRETE),
        "ppo-continuous": ppo_case(CONTINUOUS),
        "dqn": replay_case(DQN, DQN_SETTINGS | {"n_steps": 1}),
        "dqn-3-step": replay_case(DQN, DQN_SETTINGS | {"n_steps": 3}),
        "sac": replay_case(SAC, SAC_SETTINGS),
        "td3": replay_case(TD3, TD3_SETTINGS),
    }
    FILE.write_text(to_json(reference) + "\n", "utf-8")


if __name__ == "__main__":
    main()
