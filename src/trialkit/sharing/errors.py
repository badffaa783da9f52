"""The error that an upload or a download raises when the remote side is at fault."""


class TransferError(Exception):
    """The remote side could not be reached, failed, or does not have what was requested.

    A mistake that the user can correct, such as a wrong address or token, raises `UsageError` instead.
    """
