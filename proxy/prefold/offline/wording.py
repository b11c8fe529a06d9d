"""Numbers, as the commands print them."""


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def dollars(amount: float) -> str:
    return f"${amount:,.{2 if amount >= 0.1 or not amount else 4}f}"


def percent(share: float | None) -> str:
    """Only the whole is 100%."""
    return "-" if share is None else f"{share if share == 1 else min(share, 0.99):.0%}"
