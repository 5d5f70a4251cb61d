# Tuned for this project, from RL Baselines3 Zoo (DLR-RM/rl-baselines3-zoo) and, for Atari, Mnih et al. (2015).

CartPole-v1:
  agent:
    normalize_observations: false
    normalize_rewards: false
  training: {steps: 50_000}

rlcore/CartPoleNoVelocity-v1:
  agent:
    gradient_steps: 2
    network: {recurrent: lstm, hidden: [64], sequence_length: 8}
  training: {steps: 200_000}

Acrobot-v1:
  agent:
    gradient_steps: 8
  training: {steps: 100_000}
  evaluation: {selection_episodes: 30}

MountainCar-v0:
  agent:
    discount: 0.98
    horizon: 5
    learning_rate: {type: linear, initial: 3.0e-3}
    target_sync_frequency: 50
    memory: {capacity: 30_000}
    normalize_rewards: false
  training: {steps: 120_000}
  evaluation: {selection_episodes: 30}

ALE/*-v5:
  environment: {count: 4, kwargs: {obs_type: grayscale}}
  agent:
    rollout_steps: 4
    gradient_steps: 4
    batch_size: 32
    learning_starts: 10_000
    learning_rate: 1.0e-4
    optimizer_epsilon: 1.5e-4
    target_sync_frequency: 500
    exploration: {type: linear, initial: 1, final: 0.01, fraction: 0.1}
    reward_clip: 1
    normalize_rewards: false
    preprocessing: [{type: resize, height: 84, width: 84}, {type: sequence, length: 4}]
    network: {hidden: []}
  training: {steps: 10_000_000}
  evaluation: {every: 250_000, selection_episodes: 5, episodes: 10}
