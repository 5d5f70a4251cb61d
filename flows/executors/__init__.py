"""Executes many runs in parallel, in processes on this machine or on a Ray cluster."""
