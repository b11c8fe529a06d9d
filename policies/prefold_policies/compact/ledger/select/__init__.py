"""The third stage chooses the entries that fit in the allowance."""
