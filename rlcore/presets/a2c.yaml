# Tuned for this project, from RL Baselines3 Zoo (DLR-RM/rl-baselines3-zoo).

CartPole-v1:
  training: {steps: 500_000}

Acrobot-v1:
  training: {steps: 500_000}
  evaluation: {selection_episodes: 30}
