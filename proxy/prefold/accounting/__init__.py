"""What each request cost and saved, and why its prefix broke. Only accountant, metrics and shared_trails do I/O."""

from prefold.accounting.accountant import Accountant

__all__ = ["Accountant"]
