"""The training core: state, counters, schedules, checkpoints, and the on- and off-policy loops."""
