"""Steps that keep a prompt's beginning the same, for the provider's cache."""
