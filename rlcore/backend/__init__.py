"""Devices, threads, memory limits, compiling and its cache."""
