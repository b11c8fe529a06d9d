"""What a cached value depends on, the keys that say so, and the stores that hold it."""
