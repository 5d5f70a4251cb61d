# Tuned for this project.

Pendulum-v1:
  agent:
    discount: 0.98
  training: {steps: 40_000}
  evaluation: {selection_episodes: 50, count: 50}
