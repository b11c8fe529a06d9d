"""The provider's end."""
