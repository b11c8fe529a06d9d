"""What a prompt is made of, and how a model measures it."""
