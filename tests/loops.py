"""A user's own loop around small agents."""

import environments
import numpy as np
from agents import AGENTS, FRAMES, NORMALIZED, SMALL, if_learning

import rlcore
from rlcore.config.resolve import merge

VECTOR, CHOICE = {"type": "float", "shape": 3}, {"type": "int", "num_values": 4}


def create(agent="ppo", *, recurrent=None, **options):
    """An agent with the settings under which it learns the probes."""
    small = merge(merge(SMALL, AGENTS[agent].settings or {}), {"network": {"recurrent": recurrent}})
    rollout = {"rollout_steps": 64 // options.get("parallel_interactions", 1), "steps": AGENTS[agent].steps}
    return rlcore.Agent.create(agent, **merge(rollout | if_learning(agent, **small), options))


def probe(name, agent):
    return getattr(environments, name)("int" if "int" in AGENTS[agent].action_types else "float")


def rich(agent):
    return environments.Rich(AGENTS[agent].action_types, AGENTS[agent].needs_bounds)


def create_rich(agent, **options):
    extras = {**if_learning(agent, preprocessing=FRAMES, **NORMALIZED), **AGENTS[agent].brief}
    return create(agent, environment=rich(agent), **{"recurrent": "gru", **extras, **options})


class Loop:
    """Steps environments, one for each `parallel` index. The agent can be swapped at any point."""

    def __init__(self, agent, *envs, limit=None, gives_last=True):
        self.agent, self.envs, self.limit, self.gives_last = agent, envs, limit, gives_last
        self.shown = [env.reset(seed=index) for index, env in enumerate(envs)]
        self.ages, self.actions = [0] * len(envs), {}

    def act(self, index=0):
        observation, info = self.shown[index]
        self.actions[index] = self.agent.act(observation, mask=info.get("action_mask"), parallel=index)

    def observe(self, index=0):
        env = self.envs[index]
        observation, reward, terminated, _, info = env.step(self.actions.pop(index))
        self.ages[index] += 1
        terminal = 1 if terminated else 2 * (self.ages[index] == self.limit)
        last = (
            {"next_states": observation, "next_mask": info.get("action_mask")} if terminal and self.gives_last else {}
        )
        updates = self.agent.observe(reward, terminal, parallel=index, **last)
        self.shown[index], self.ages[index] = (env.reset(), 0) if terminal else ((observation, info), self.ages[index])
        return updates

    def run(self, steps):
        """The first index takes twice as many steps as each other one."""
        turns = [0, *range(len(self.envs))]
        for step in range(steps):
            self.act(turns[step % len(turns)])
            self.observe(turns[step % len(turns)])
        return self


def value(agent, observation, **options):
    return agent.act(observation, independent=True, query="value", **options)[1]


def whole_state(agent):
    rows = {n: v.numpy() if n.startswith("priorities/") else v.numpy()[:-1] for n, v in agent._core.memory.items()}
    counters = {"counters": np.array([agent.timesteps, agent.episodes, agent.updates])}
    return agent._core.arrays(agent._core.state) | {f"memory:{n}": v for n, v in rows.items()} | counters
