"""The routes under /prefold/: invalidation, the audit trail, and who may use them."""
