"""What each request cost and saved, and why its prefix broke.

`Bookkeeper` does the reckoning, with no I/O. `Accountant` feeds it, and passes on its entries.
"""

from prefold.accounting.accountant import Accountant

__all__ = ["Accountant"]
