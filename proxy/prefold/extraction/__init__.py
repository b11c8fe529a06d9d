"""Model-assisted extraction: it runs ahead of the fold, and no request waits for it."""
