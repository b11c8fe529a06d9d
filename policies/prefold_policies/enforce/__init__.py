"""Steps that the policy requires, whatever they cost."""
