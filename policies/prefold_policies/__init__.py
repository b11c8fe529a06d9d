"""Pure shaping: what a prompt becomes under a policy. No I/O, and no vendor names."""
