"""Measurements of returns, speed and memory. Run them from the repository's root, with `python -m`."""
