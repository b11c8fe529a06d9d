"""Quotes the folded turns that the newest user message asks about.

What it adds is billed in full on every request, so it answers only a question, and only with a strong match.
"""

from prefold_policies.compact.recall.block import recall

__all__ = ["recall"]
