"""Everything that talks to the provider's server."""
