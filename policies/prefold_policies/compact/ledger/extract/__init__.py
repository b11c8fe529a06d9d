"""The first stage cuts each item into clauses. It needs no later item, so its results are kept."""
