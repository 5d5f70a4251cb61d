"""The HTTP server of `rlcore serve`."""
