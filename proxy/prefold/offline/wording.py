"""Formats numbers for the commands' output."""


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def dollars(amount: float) -> str:
    return f"${amount:,.{2 if amount >= 0.1 or not amount else 4}f}"


def percent(share: float | None) -> str:
    """Never rounds up to 100%, which would claim that nothing was lost."""
    return "-" if share is None else f"{share if share == 1 else min(share, 0.99):.0%}"
