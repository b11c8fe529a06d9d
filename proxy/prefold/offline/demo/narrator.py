"""Prints the demo's story on a terminal."""

from collections.abc import Mapping

from rich.console import Console
from rich.padding import Padding

MAX_WIDTH = 100
LABEL_WIDTH = 18


class Narrator:
    def __init__(self) -> None:
        self._console = Console(markup=False, emoji=False, highlight=False)
        self._console.width = min(self._console.width, MAX_WIDTH)

    def heading(self, text: str) -> None:
        self._console.print(f"\n{text}", style="bold")

    def say(self, *paragraphs: str) -> None:
        for text in paragraphs:
            self._indented(text, 3, "")

    def quote(self, *lines: str) -> None:
        for text in lines:
            self._indented(text, 6, "cyan")

    def fields(self, values: Mapping[str, str]) -> None:
        """Prints labelled values without wrapping them, so that they can be copied."""
        for label, value in values.items():
            self._console.print(f"   {label:{LABEL_WIDTH}}", end="")
            self._console.print(value, style="bold cyan", soft_wrap=True)

    def _indented(self, text: str, indent: int, style: str) -> None:
        self._console.print(Padding.indent(text, indent), style=style)
