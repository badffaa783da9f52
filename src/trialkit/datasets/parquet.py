"""Parquet, which needs the `parquet` extra."""

from pathlib import Path

from trialkit.core.errors import UsageError
from trialkit.datasets.source import CaseSource, Rows

_PANDAS_ROW_NUMBERS = "__index_level_0__"


def read_parquet(path: Path, source: CaseSource) -> Rows:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise UsageError(f"{source.name}: reading Parquet needs pyarrow: pip install 'trialkit[parquet]'") from None
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            records = (record for batch in file.iter_batches(batch_size=1024) for record in batch.to_pylist())
            for number, record in enumerate(records, 1):
                if isinstance(record.get(_PANDAS_ROW_NUMBERS), int):
                    del record[_PANDAS_ROW_NUMBERS]
                yield f"{source.name}:{number}", record
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise UsageError(f"{source.name}: cannot be read as Parquet: {error}") from None
