"""Runs the steps: first a plan, then its rendering."""
