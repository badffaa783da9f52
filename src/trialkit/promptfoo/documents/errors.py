"""The error for a YAML or JSON document that cannot be read."""

from trialkit.promptfoo.positions import Position


class DocumentError(Exception):
    """A file cannot be parsed."""

    def __init__(self, position: Position, message: str) -> None:
        super().__init__(message)
        self.position = position
