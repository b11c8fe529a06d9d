"""The last stage writes the chosen entries: as text for the model, and as a typed value for programs."""
