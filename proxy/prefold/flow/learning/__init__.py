"""What a worker learns from an upstream's replies. Every table here is bounded, and safe to lose."""
