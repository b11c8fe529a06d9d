"""Measures what a shortened prompt still holds, with no labels and no model."""
