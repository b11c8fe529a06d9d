"""What a model may add to the ledger: the question that it is asked, and the checks on its answer."""

PROPOSALS_VERSION = "proposals-2"  # raise it with any change to the batches, the question or the checks
