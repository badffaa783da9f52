"""The error that a template raises."""


class TemplateError(Exception):
    """A template is not valid, or cannot be rendered with these variables."""
