"""Adds up the figures of many requests, for the dashboard and for trials."""
