# An online knapsack from or-gymnasium (the `examples` extra), with a mask in its observation.
# Each copy draws its own items, whatever the seed, so many copies train and score, and no run repeats exactly.
name: knapsack
environment:
  id: or_gymnasium:Knapsack-v3
  count: 32
agent:
  type: ppo
  discount: 0.95  # a higher one waits for better items than the 50 draws will bring
training: {steps: 150_000}
evaluation: {episodes: 100, count: 100, selection_episodes: 100}
