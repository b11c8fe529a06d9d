"""The second stage follows the whole history, to find which clauses are stale and which need each other."""
