"""Saves a benchmark as a JSON file, from which workers, a resume and a rescore build its eval."""

import ast
from pathlib import Path

import msgspec

from trialkit.bench.spec import Benchmark
from trialkit.disk.files import write_atomically
from trialkit.errors import UsageError
from trialkit.values.jsonable import digest


def save_benchmark(benchmark: Benchmark, folder: Path) -> Path:
    """Write the file and return its path. It is named by its content, so it never changes under an earlier run."""
    content = msgspec.json.encode(benchmark)
    file = folder / f"{digest(content)}.benchmark.json"
    write_atomically(file, content)
    return file


def read_benchmark(file: Path) -> Benchmark:
    """Read a benchmark that this release or an earlier one saved."""
    try:
        text = file.read_text(encoding="utf-8")
        if file.suffix == ".py":
            # Earlier releases wrote a Python file, whose last line is `define('JSON')`.
            text = ast.literal_eval(text.partition("\ndefine")[2])
        return decode_benchmark(text)
    except (OSError, ValueError, SyntaxError) as error:
        raise UsageError(
            f"{file} cannot be read as a saved benchmark: {error}. Start a new one with `trialkit bench`."
        ) from None


def decode_benchmark(text: str) -> Benchmark:
    return msgspec.json.decode(text, type=Benchmark)
