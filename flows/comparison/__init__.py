"""Which group of seeds is better, and whether the evidence can tell."""
