"""Finds log files, splits them into JSON values, and keeps what they hold until it is played."""
