"""Trains the ledger's sentence scorer. See docs/scorer.md."""
