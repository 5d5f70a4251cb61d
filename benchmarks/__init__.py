"""Benchmarks of returns, speed and memory. Run one from the repository's root: `python -m benchmarks.NAME`."""
