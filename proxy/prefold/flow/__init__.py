"""A proxied request's phases, from its first byte to its reply's last."""
