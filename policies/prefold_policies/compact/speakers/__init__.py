"""Tells who wrote each stretch of an item, and writes quotations that name their speaker."""
