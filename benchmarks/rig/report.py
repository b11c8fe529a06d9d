"""Markdown for the results."""

import os
import platform
from collections.abc import Iterable, Sequence


def print_machine() -> None:
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, "
        f"load average {os.getloadavg()[0]:.1f} at the start. The client and a simulated provider share the cores."
    )


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]] = ()) -> None:
    print(f"\n### {title}\n")
    for row in (columns, ["---"] + ["---:"] * (len(columns) - 1), *rows):
        print_row(*row)
