# Adapted from the hyperparameters of RL Baselines3 Zoo (DLR-RM/rl-baselines3-zoo).
{}
