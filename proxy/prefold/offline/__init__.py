"""Tools that run beside the proxy or without it. The server imports none of them."""
