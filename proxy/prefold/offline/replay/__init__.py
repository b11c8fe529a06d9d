"""Plays logged traffic through a policy, and compares the result with the alternatives."""
