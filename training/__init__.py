"""Trains the ledger's sentence scorer. Its card is compact/ledger/extract/scorer.md in prefold_policies."""
