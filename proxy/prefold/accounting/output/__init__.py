"""Writes what accounting found to the metrics, the audit record and the log."""
