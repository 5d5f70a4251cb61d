# Tuned for this project.

CartPole-v1:
  training: {steps: 500_000}
