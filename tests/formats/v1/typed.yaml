# A three-stage supply chain from gym-invmgmt (the `examples` extra). A constant order of 20 returns about 750.
name: inventory
environment:
  id: gym_invmgmt:GymInvMgmt/Serial-v0
  count: 8
  action_range: [0, 100]  # orders may reach 3,200, but demand is about 20
agent:
  type: ppo
  discount: 0.98
  initial_log_std: -1
training: {steps: 100_000}
evaluation: {episodes: 100}
