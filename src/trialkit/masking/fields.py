"""Masks the values of fields whose names suggest a secret, in an HTTP body that may be cut short anywhere."""

import re

from trialkit.masking.secrets import MASK

_NAME_ENDING = (
    r"(?:password|passwd|passphrase|secret|token|credentials?|authorization|assertion|cookie|jwt"
    r"|(?:api|access|private|secret)[_-]?key)"
)
# Each pattern's first group is what precedes the value. The rest of the match is the value.
_FIELD_PATTERNS = (
    rf'({_NAME_ENDING}"\s*:\s*")(?:[^"\\]|\\.)+',  # JSON
    rf"({_NAME_ENDING}=)[^&\s\"'<\\]+",  # A form, or a URL's query
    rf"((?<=<)[\w:-]*{_NAME_ENDING}>)[^<]+",  # XML
    rf'({_NAME_ENDING}"\r\n\r\n)[^\r]+',  # A multipart form
)
_FIELDS = [re.compile(pattern, re.IGNORECASE) for pattern in _FIELD_PATTERNS]


def mask_secret_fields(text: str) -> str:
    for field in _FIELDS:
        text = field.sub(lambda match: match[1] + MASK, text)
    return text
