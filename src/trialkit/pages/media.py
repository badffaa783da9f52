"""Decides which attachments a browser may display inline."""

import re

from trialkit.records.outputs import Attachment


def is_media(attachment: Attachment) -> bool:
    """Return whether the attachment is an image, audio or video."""
    return bool(re.fullmatch(r"(image|audio|video)/[\w.+-]+", attachment.media_type))


def safe_media_type(attachment: Attachment) -> str:
    """Return the type to serve an attachment with. Only media keep their own, so a browser never runs attached HTML."""
    return attachment.media_type if is_media(attachment) else "application/octet-stream"
