"""Reads logs. Each format has one reader, and every reader gives `Recording`s."""
