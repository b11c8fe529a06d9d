"""The one exception that becomes an error reply."""


class Refusal(Exception):
    """A request that prefold answers itself, in the calling API's error shape. The message never holds a key."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message


class StartupError(Exception):
    """Something that the operator must put right. The command prints it as one line."""
