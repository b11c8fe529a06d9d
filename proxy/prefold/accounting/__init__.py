"""Works out what each request cost and saved, and why its prefix broke.

`Bookkeeper` does the arithmetic, with no I/O. `Accountant` feeds it finished requests, and sends each result, a
`Posting`, to the metrics, the log and the store.
"""

from prefold.accounting.accountant import Accountant

__all__ = ["Accountant"]
