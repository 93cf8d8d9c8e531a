"""Why an operation cannot be done. Each message names the cause and the cure."""


class OperationError(Exception):
    pass


class UnknownTrigger(OperationError):
    """No bridge has recorded a trigger of that name, or none that has a log."""


class NotStored(OperationError):
    """Events that were asked for are no longer stored, or may not be."""

    def __init__(self, message: str, next_sequence: int | None = None) -> None:
        super().__init__(message)
        self.next_sequence = next_sequence
        """Where what is still stored begins; None if the log itself has gone."""
