"""Masks secrets in stored data so that whoever still has them can put them back.

A replay or a rescore must see the text that the live run saw, or a leak would pass for a harmless `[masked]`. So a
`Mask` is stored for each `[masked]`, with a keyed hash of the secret. The hash only tells which of the secrets at hand
belongs there. Its key is never stored with it, so a shared recording or bundle gives no way to test a guess.
"""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from trialkit.disk.files import write_atomically
from trialkit.masking.secrets import MASK, Secrets
from trialkit.values.record import Record

MASK_BYTES = MASK.encode()
MASKED_SECRET = "MaskedSecret"
"""The type of the error that a scorer gets in place of a value that could not be unmasked."""

_NONCE = os.urandom(8).hex().encode()
"""Keeps a placeholder apart from any text that a model or an app could write."""
_PLACEHOLDER_OR_MASK = rb"\[masked(?::%b:(\w+):(\d+):(\d+))?\]" % _NONCE


class Mask(Record):
    """What one `[masked]` stands for: the bytes of a secret from `start` to `stop`, where 0 is its end."""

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
        self._masked: dict[str, bytes] = {}
        """The secrets that this process has masked, by their fingerprints."""

    def placeholder(self, secret: bytes, request: bytes = b"", start: int = 0, stop: int = 0) -> bytes:
        """Text that `mask` turns into a `[masked]` for this part of a secret."""
        key = blake2b(request).digest() if secret in request else self._store_key(create=True)
        fingerprint = _fingerprint(secret, key)
        self._masked[fingerprint] = secret
        return b"[masked:%b:%b:%d:%d]" % (_NONCE, fingerprint.encode(), start, stop)

    def mask(self, data: bytes, request: bytes = b"") -> tuple[bytes, tuple[Mask, ...]]:
        """The masked data, and what each `[masked]` in it stands for, in order."""
        marked = self.secrets.replace_secrets(data, lambda secret: self.placeholder(secret, request))
        masks = []

        def note(match: re.Match[bytes]) -> bytes:
            fingerprint, start, stop = match.groups()
            masks.append(Mask(fingerprint.decode(), int(start), int(stop)) if fingerprint else Mask())
            return MASK_BYTES

        masked = re.sub(_PLACEHOLDER_OR_MASK, note, marked)
        return masked, tuple(masks)

    def unmask(
        self, data: bytes, masks: Sequence[Mask], request: bytes = b"", candidates: Iterable[bytes] = ()
    ) -> bytes | None:
        """The data as it was before masking, or None if a secret is not at hand or nothing says which it was.

        The secrets at hand are the known ones, those in `request`, and `candidates`, which are read only if needed.
        """
        first, *rest = data.split(MASK_BYTES)
        if len(rest) != len(masks):
            return None
        secrets = self._find({mask.fingerprint for mask in masks} - {""}, request, candidates)
        parts = [first]
        for mask, following in zip(masks, rest, strict=True):
            if not mask.fingerprint:
                parts.append(MASK_BYTES)
            elif mask.fingerprint in secrets:
                parts.append(secrets[mask.fingerprint][mask.start : mask.stop or None])
            else:
                return None
            parts.append(following)
        return b"".join(parts)

    def _find(self, fingerprints: set[str], request: bytes, candidates: Iterable[bytes]) -> dict[str, bytes]:
        keys = (blake2b(request).digest(), self._store_key(create=False))
        found = {each: self._masked[each] for each in fingerprints if each in self._masked}
        for group in (self.secrets.found_in(request), self.secrets.spellings, candidates):
            if len(found) == len(fingerprints):
                break
            for candidate in group:
                for fingerprint in fingerprints.intersection(_fingerprint(candidate, key) for key in keys):
                    found[fingerprint] = candidate
                    if not self.secrets.found_in(candidate):  # Restored text may be stored again.
                        self.secrets.add(candidate.decode())
                if len(found) == len(fingerprints):
                    break
        return found

    def _store_key(self, create: bool) -> bytes:
        if not self._key:
            with suppress(OSError):
                if create and not self._key_file.exists():
                    write_atomically(self._key_file, os.urandom(32).hex().encode())
                self._key = self._key_file.read_bytes()[: blake2b.MAX_KEY_SIZE]
        # A fingerprint with no key could be guessed at. One with a lost key only cannot be restored.
        return self._key or os.urandom(32)


def why_masked(parameter: str) -> str:
    return (
        f'a secret was masked in "{parameter}" when the trial was stored, and cannot be restored, so a score could '
        "hide a leak. Set the secret's variable as it was, or run the eval again"
    )


def _fingerprint(secret: bytes, key: bytes) -> str:
    return blake2b(secret, key=key, digest_size=8).hexdigest()
