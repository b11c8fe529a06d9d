"""Tells which API a request is for, and what its route can reach."""
