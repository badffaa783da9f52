"""Masks secrets in stored data so that whoever still has them can put them back.

A replay or a rescore must see the text that the live run saw, or a leak would pass for a harmless `[masked]`. So a
`Mask` is stored for each `[masked]`, with a keyed hash of the secret. The hash only tells which of the known secrets
belongs there. Its key is never stored with it, so a shared recording or bundle gives no way to test a guess.
"""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import blake2b
from itertools import chain
from pathlib import Path

from trialkit.disk.files import write_atomically
from trialkit.masking.secrets import MASK, Secrets
from trialkit.values.record import Record

MASK_BYTES = MASK.encode()
MASKED_SECRET = "MaskedSecret"
"""The type of the error that a scorer gets in place of a value that could not be unmasked."""

_NONCE = os.urandom(8).hex().encode()
"""Makes a placeholder differ from any text that a model or an app could write."""
# Matches `[masked]`, and a placeholder: `[masked:NONCE:FINGERPRINT:START:STOP]`.
_PLACEHOLDER_OR_MASK = rb"\[masked(?::%b:(\w+):(\d+):(\d+))?\]" % _NONCE


class Mask(Record):
    """What one `[masked]` stands for: the bytes of a secret from `start` to `stop`. A `stop` of 0 is the end."""

    fingerprint: str = ""
    """Empty where the original text itself said `[masked]`."""
    start: int = 0
    stop: int = 0


class Masker:
    """Masks and unmasks encoded JSON.

    `request` is the unmasked request that the data answers, if there is one. It keys the fingerprints of the secrets
    in it, so they can be restored on any machine. Other secrets need the key in `key_file`, which stays in the store.
    """

    def __init__(self, secrets: Secrets, key_file: Path) -> None:
        self.secrets = secrets
        self._key_file = key_file
        self._key = b""
        self._masked_secrets: dict[str, bytes] = {}
        """The secrets that this process has masked, by their fingerprints."""

    def placeholder(self, secret: bytes, request: bytes = b"", start: int = 0, stop: int = 0) -> bytes:
        """Return text that `mask` will turn into a `[masked]` for this part of a secret."""
        key = _request_key(request) if secret in request else self._store_key(create=True)
        fingerprint = _fingerprint(secret, key)
        self._masked_secrets[fingerprint] = secret
        return b"[masked:%b:%b:%d:%d]" % (_NONCE, fingerprint.encode(), start, stop)

    def mask(self, data: bytes, request: bytes = b"") -> tuple[bytes, tuple[Mask, ...]]:
        """Return the masked data, and what each `[masked]` in it stands for, in order."""
        with_placeholders = self.secrets.replace_secrets(data, lambda secret: self.placeholder(secret, request))
        masks = []

        def record_mask(match: re.Match[bytes]) -> bytes:
            fingerprint, start, stop = match.groups()
            if fingerprint:
                masks.append(Mask(fingerprint.decode(), int(start), int(stop)))
            else:
                masks.append(Mask())
            return MASK_BYTES

        masked = re.sub(_PLACEHOLDER_OR_MASK, record_mask, with_placeholders)
        return masked, tuple(masks)

    def unmask(
        self, data: bytes, masks: Sequence[Mask], request: bytes = b"", candidates: Iterable[bytes] = ()
    ) -> bytes | None:
        """Return the data as it was before masking, or None if a secret is unavailable or its `Mask` is missing.

        Secrets are looked for in `request`, among the known ones, and last in `candidates`, which is read lazily.
        """
        first, *rest = data.split(MASK_BYTES)
        if len(rest) != len(masks):
            return None
        fingerprints = {mask.fingerprint for mask in masks if mask.fingerprint}
        secrets = self._find_secrets(fingerprints, request, candidates)
        parts = [first]
        for mask, following in zip(masks, rest, strict=True):
            if not mask.fingerprint:
                parts.append(MASK_BYTES)
            elif mask.fingerprint in secrets:
                secret = secrets[mask.fingerprint]
                parts.append(secret[mask.start : mask.stop or len(secret)])
            else:
                return None
            parts.append(following)
        return b"".join(parts)

    def _find_secrets(self, fingerprints: set[str], request: bytes, candidates: Iterable[bytes]) -> dict[str, bytes]:
        """Return the secret behind each fingerprint for which one can be found."""
        found = {
            fingerprint: self._masked_secrets[fingerprint]
            for fingerprint in fingerprints
            if fingerprint in self._masked_secrets
        }
        if len(found) == len(fingerprints):
            return found

        keys = (_request_key(request), self._store_key(create=False))
        for candidate in chain(self.secrets.found_in(request), self.secrets.spellings, candidates):
            for key in keys:
                fingerprint = _fingerprint(candidate, key)
                if fingerprint not in fingerprints:
                    continue
                found[fingerprint] = candidate
                # The restored text may be stored again, and must then be masked again.
                if not self.secrets.found_in(candidate):
                    self.secrets.add(candidate.decode())
            if len(found) == len(fingerprints):
                break
        return found

    def _store_key(self, create: bool) -> bytes:
        """Return the key in the key file. With `create`, a missing file is made."""
        if not self._key:
            with suppress(OSError):
                if create and not self._key_file.exists():
                    write_atomically(self._key_file, os.urandom(32).hex().encode())
                self._key = self._key_file.read_bytes()[: blake2b.MAX_KEY_SIZE]
        # An unkeyed fingerprint would let anyone test guesses. A throwaway key only makes the secret unrestorable.
        return self._key or os.urandom(32)


def explain_masked_parameter(parameter: str) -> str:
    """Return the error message for a scorer whose argument could not be unmasked."""
    return (
        f'a secret was masked in "{parameter}" when the trial was stored, and cannot be restored, so a score could '
        "hide a leak. Set the secret's variable as it was, or run the eval again"
    )


def _request_key(request: bytes) -> bytes:
    return blake2b(request).digest()


def _fingerprint(secret: bytes, key: bytes) -> str:
    return blake2b(secret, key=key, digest_size=8).hexdigest()
