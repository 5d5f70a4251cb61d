"""Sources of experience. A collector acts and steps environments, and hands the transitions to the training core."""
