"""A tour of the real proxy, in front of a simulated provider."""
