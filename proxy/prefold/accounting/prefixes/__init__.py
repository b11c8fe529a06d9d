"""Compares a prompt with the ones before it, to tell what the provider's cache should have served."""
