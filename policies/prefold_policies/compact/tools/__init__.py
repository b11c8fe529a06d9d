"""Tells what a tool call does, from its name, its arguments and any shell command in them."""
