name: inventory
environment:
  id: gym_invmgmt:GymInvMgmt/Serial-v0
  kwargs: {}
  wrappers: []
  path: null
  count: 8
  workers: 0
  worker_timeout: 120.0
  max_episode_steps: null
  action_range: [0.0, 100.0]
  empty_mask: error
agent:
  type: ppo
  rollout_steps: null
  parallel_interactions: null
  discount: 0.98
  learning_rate:
    type: linear
    unit: timesteps
    initial: 0.001
    final: 0.0
    duration: null
    fraction: 1.0
    reciprocal: false
  optimizer: adam
  optimizer_epsilon: 1.0e-05
  momentum: 0.0
  weight_decay: 0.01
  l2_regularization: 0.0
  max_gradient_norm: 0.5
  exploration: 0.0
  exploration_by_action: {}
  action_noise: 0.0
  noise_process: gaussian
  noise_theta: 0.15
  preprocessing: []
  normalize_observations: true
  normalize_rewards: true
  reward_clip: 0.0
  predict_terminal_values: false
  network:
    hidden: [64, 64]
    activation: tanh
    recurrent: null
    recurrent_size: 64
    sequence_length: 16
    branches: {}
    layers: null
    auto: null
    keras: null
    shared: null
  batch_episodes: null
  update_episodes: null
  batch_size: 256
  epochs: 10
  subsample: null
  horizon: 0.0
  gae_lambda: 0.95
  normalize_advantages: true
  entropy_weight: 0.0
  distribution: gaussian
  initial_log_std: -1.0
  objective: ratio
  log_prob_floor: null
  clip_range: 0.2
  clip_interval: linear
  per_component: false
  value_weight: 0.5
  baseline: true
  critic_steps: 0
  critic_learning_rate: 0.001
training:
  steps: 100000
  seed: 0
  device: auto
  driver: auto
  demonstrations: null
  recorder: null
evaluation:
  episodes: 100
  selection_episodes: 10
  every: null
  max_steps: 30000
  count: 10
preset: true
warm_start: null
tracking:
  video: true
  system_metrics: true
  keep_checkpoints: 10
promotion:
  episodes: 100
  margin: 0.0
  confidence: 0.95
monitor:
  episodes: 100
  level: 0.001
  min_effect: null
tuning:
  space: {}
  sampler: tpe
  trials: null
  seeds: 3
  prune: true
  finalists: 3
  final_seeds: 5
resources:
  ray: null
  cpus: null
  gpus: null
  parallel: null
