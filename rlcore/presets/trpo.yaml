# Tuned for this project, from RL Baselines3 Zoo (DLR-RM/rl-baselines3-zoo).

CartPole-v1:
  training: {steps: 100_000}

Acrobot-v1:
  training: {steps: 100_000}
  evaluation: {selection_episodes: 30}

Pendulum-v1:
  agent:
    discount: 0.95
  training: {steps: 100_000}
  evaluation: {selection_episodes: 50, count: 50}
