"""Keeps passwords, tokens and keys out of all that is stored or shown."""
