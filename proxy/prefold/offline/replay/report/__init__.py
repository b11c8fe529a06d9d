"""The figures of a replay, the advice that follows from them, and their table."""
