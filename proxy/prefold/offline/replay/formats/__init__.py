"""One reader for each program that writes logs."""
