"""Prices a reply, and estimates what it would have cost without prefold."""
