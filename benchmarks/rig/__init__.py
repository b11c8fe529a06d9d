"""What `overhead`, `scale` and `soak` share: a provider, the proxies to start, the loads and a client."""
