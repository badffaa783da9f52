"""Frees the bodies of large requests promptly.

An HTTP library's response, which holds its request, is part of a reference cycle. Python looks for such cycles after
allocating a number of objects, whatever their size. So a long agent's old requests, of megabytes each, would pile up.
"""

import gc

_BYTES_BETWEEN_COLLECTIONS = 8_000_000

_bytes_since_collection = 0


def note_request_size(size: int) -> None:
    """Count a request's bytes, and collect garbage once enough have been counted."""
    global _bytes_since_collection
    _bytes_since_collection += size
    if _bytes_since_collection >= _BYTES_BETWEEN_COLLECTIONS and gc.isenabled():
        _bytes_since_collection = 0
        gc.collect(1)  # Only the young generations, which is quick.
