# Tuned for this project. Atari follows Bellemare et al. (2017).

CartPole-v1:
  agent:
    gradient_steps: 4
  training: {steps: 100_000}

ALE/*-v5:
  environment: {count: 4, kwargs: {obs_type: grayscale}}
  agent:
    rollout_steps: 4
    gradient_steps: 4
    batch_size: 32
    learning_starts: 10_000
    learning_rate: 2.5e-4
    optimizer_epsilon: 3.125e-4
    target_sync_frequency: 2500
    exploration: {type: linear, initial: 1, final: 0.01, fraction: 0.1}
    reward_clip: 1
    normalize_rewards: false
    preprocessing: [{type: resize, height: 84, width: 84}, {type: sequence, length: 4}]
    network: {hidden: []}
  training: {steps: 10_000_000}
  evaluation: {every: 250_000, selection_episodes: 5, episodes: 10}
