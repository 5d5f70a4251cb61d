# Adapted from the hyperparameters of RL Baselines3 Zoo (DLR-RM/rl-baselines3-zoo).

CartPole-v1:
  environment: {count: 8}
  agent:
    rollout_steps: 32
    batch_size: 256
    epochs: 20
    discount: 0.98
    gae_lambda: 0.8
    learning_rate: {type: linear, initial: 1.0e-3}
    clip_range: {type: linear, initial: 0.2}
    normalize_observations: false
    normalize_rewards: false
  training: {steps: 100_000}

rlcore/CartPoleNoVelocity-v1:
  environment: {count: 8}
  agent:
    rollout_steps: 64
    batch_size: 128
    discount: 0.98
    network: {recurrent: lstm, hidden: [64], activation: relu}
  training: {steps: 100_000}

Pendulum-v1:
  environment: {count: 8}
  agent:
    rollout_steps: 128
    batch_size: 64
    epochs: 20
    discount: 0.95
    entropy_weight: 0.01
  training: {steps: 100_000}
  evaluation: {selection_episodes: 50, count: 50}

Acrobot-v1:
  environment: {count: 16}
  agent:
    rollout_steps: 256
    batch_size: 256
    epochs: 4
    gae_lambda: 0.94
  training: {steps: 1_000_000}
  evaluation: {selection_episodes: 30}

MountainCar-v0:
  environment: {count: 16}
  agent:
    rollout_steps: 16
    batch_size: 64
    epochs: 4
    gae_lambda: 0.98
    learning_rate: 3.0e-4
  training: {steps: 1_000_000}
  evaluation: {selection_episodes: 30}

LunarLander-v3:
  environment: {count: 16}
  agent:
    rollout_steps: 256
    batch_size: 256
    discount: 0.999
    gae_lambda: 0.98
    entropy_weight: 0.01
  training: {steps: 1_000_000}

Hopper-v5: &mujoco
  environment: {count: 8}
  agent:
    rollout_steps: 256
    batch_size: 64
    learning_rate: {type: linear, initial: 3.0e-4}
    initial_log_std: -0.5
  training: {steps: 1_000_000}
HalfCheetah-v5: *mujoco
Walker2d-v5: *mujoco
Ant-v5: *mujoco

# Mnih et al. (2015) and Schulman et al. (2017), on ALE's own frame skip and sticky actions.
ALE/*-v5:
  environment: {count: 8, kwargs: {obs_type: grayscale}}
  agent:
    rollout_steps: 128
    batch_size: 256
    epochs: 4
    learning_rate: {type: linear, initial: 2.5e-4}
    clip_range: {type: linear, initial: 0.1}
    entropy_weight: 0.01
    reward_clip: 1
    normalize_rewards: false
    preprocessing: [{type: resize, height: 84, width: 84}, {type: sequence, length: 4}]
    network: {hidden: []}
  training: {steps: 10_000_000}
  evaluation: {every: 250_000, selection_episodes: 5, episodes: 10}
