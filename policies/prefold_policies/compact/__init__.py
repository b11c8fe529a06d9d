"""Steps that bring a history under its budget."""
