"""Reads a request's bytes into items, and skips the ones that an earlier request brought."""
