"""What the operator gives us: flags, and the policy's files."""
