"""Drivers step environments and feed the transitions to a learner."""
