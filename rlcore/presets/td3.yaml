# Tuned for this project, from RL Baselines3 Zoo (DLR-RM/rl-baselines3-zoo).

Pendulum-v1:
  agent:
    discount: 0.98
  training: {steps: 20_000}
  evaluation: {selection_episodes: 50, count: 50}

HalfCheetah-v5: &mujoco
  environment: {count: 1}
  agent:
    rollout_steps: 8
    gradient_steps: 8
    batch_size: 256
    learning_starts: 10_000
    memory: {capacity: 1_000_000}
    normalize_observations: false
    normalize_rewards: false
    action_noise: 0.1
    network: {hidden: [400, 300]}
  training: {steps: 1_000_000}
Hopper-v5: *mujoco
Walker2d-v5: *mujoco
Ant-v5: *mujoco
