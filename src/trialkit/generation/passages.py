"""Cuts a folder of documents into passages, from which cases are drafted."""

import os
import re
from collections.abc import Iterator
from itertools import chain, zip_longest
from pathlib import Path
from random import Random
from typing import NamedTuple

from trialkit.errors import UsageError, quote_names
from trialkit.values.text import pluralize

MAX_PASSAGE_LENGTH = 1500
MAX_DOCUMENT_BYTES = 100 * 1024**2
"""For all the documents together."""

_SUFFIXES = (".md", ".markdown", ".mdx", ".txt", ".rst", ".adoc")
_PIECE = re.compile(rf".{{1,{MAX_PASSAGE_LENGTH - 1}}}(?:\s|\Z)|.{{1,{MAX_PASSAGE_LENGTH}}}", re.DOTALL)
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")


class Passage(NamedTuple):
    """A few consecutive paragraphs of a document."""

    file: str
    """The document's path in its folder."""
    text: str


class Documents(NamedTuple):
    """The passages of a folder, in the order in which to use them, and what was skipped."""

    passages: list[Passage]
    warnings: list[str]


def read_documents(location: Path, excluded: Path | None) -> Documents:
    """Read a folder, or one document. Nothing at or under the path `excluded` is read."""
    if not location.exists():
        raise UsageError(f"--docs {location}: there is no such folder or file")
    files = [location] if location.is_file() else list(_iter_files(location))
    if excluded:
        files = [file for file in files if not file.resolve().is_relative_to(excluded.resolve())]
    documents = [file for file in files if file.suffix.lower() in _SUFFIXES]
    if sum(file.stat().st_size for file in documents) > MAX_DOCUMENT_BYTES:
        raise UsageError(f"--docs {location}: has over {MAX_DOCUMENT_BYTES // 1024**2} MiB of text. Name a subfolder.")

    # The documents take turns, so that even a few cases cover many of them.
    random = Random(0)
    passages_by_file = []
    for file in random.sample(documents, len(documents)):
        name = file.name if file == location else file.relative_to(location).as_posix()
        passages = [Passage(name, text) for text in _split_into_passages(_read_text(file))]
        passages_by_file.append(random.sample(passages, len(passages)))
    in_turn = [passage for passage in chain.from_iterable(zip_longest(*passages_by_file)) if passage]

    advice = f"Documents are text files that end in {', '.join(_SUFFIXES)}."
    if not in_turn:
        raise UsageError(f"--docs {location}: has no text to read. {advice}")
    skipped = [file.name for file in files if file.suffix.lower() not in _SUFFIXES]
    if not skipped:
        return Documents(in_turn, [])
    return Documents(
        in_turn, [f"--docs skipped {pluralize(len(skipped), 'file')}: {quote_names(skipped, 3)}. {advice}"]
    )


def _iter_files(folder: Path) -> Iterator[Path]:
    """Yield the files at any depth, in a fixed order, except for hidden ones."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            file = Path(parent, name)
            if not name.startswith(".") and file.is_file():
                yield file


def _read_text(file: Path) -> str:
    try:
        content = file.read_bytes()
        text = content.decode("utf-16" if content.startswith(_UTF16_MARKS) else "utf-8-sig")
    except OSError as error:
        raise UsageError(f"{file}: cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{file}: this is not UTF-8 text. Save it as UTF-8.") from None
    return re.sub(r"\r\n?", "\n", text)


def _split_into_passages(text: str) -> Iterator[str]:
    passage = ""
    for paragraph in _iter_paragraphs(text):
        if passage.strip() and len(passage) + len(paragraph) > MAX_PASSAGE_LENGTH:
            yield passage.strip()
            passage = ""
        passage += paragraph
    if passage.strip():
        yield passage.strip()


def _iter_paragraphs(text: str) -> Iterator[str]:
    """Yield each paragraph with the blank lines after it, so that a passage is an exact part of its document."""
    for paragraph in re.split(r"(?<=\n\n)(?=[^\n])", text.strip()):
        # A paragraph that is too long is cut after a space, if it has one.
        yield from _PIECE.findall(paragraph)
