"""Batches of transitions, and the ways in which learners cut and keep them."""
