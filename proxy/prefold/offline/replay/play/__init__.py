"""Sends each logged request to a simulated provider, through prefold and in each other way that is compared."""
