"""The policy file: its schema, and how it resolves for one request."""
