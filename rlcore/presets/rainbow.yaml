# Tuned for this project. Atari follows Hessel et al. (2018), with a smaller memory.

CartPole-v1:
  agent:
    gradient_steps: 4
    batch_size: 64
  training: {steps: 100_000}

Acrobot-v1:
  agent:
    gradient_steps: 8
    batch_size: 64
    target_sync_frequency: 50
    exploration: {type: linear, initial: 1, fraction: 0.2}
    normalize_rewards: false
    value_range: [-100, 0]
  training: {steps: 100_000}
  evaluation: {selection_episodes: 30}

ALE/*-v5:
  environment: {count: 4, kwargs: {obs_type: grayscale}}
  agent:
    rollout_steps: 4
    gradient_steps: 4
    batch_size: 32
    learning_starts: 20_000
    learning_rate: 6.25e-5
    optimizer_epsilon: 1.5e-4
    target_sync_frequency: 2000
    reward_clip: 1
    normalize_rewards: false
    preprocessing: [{type: resize, height: 84, width: 84}, {type: sequence, length: 4}]
    network: {hidden: []}
  training: {steps: 10_000_000}
  evaluation: {every: 250_000, selection_episodes: 5, episodes: 10}
