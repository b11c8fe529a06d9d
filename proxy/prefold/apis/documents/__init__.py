"""Finds the documents that a request declares, and takes them out of its items."""
