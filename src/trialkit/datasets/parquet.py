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
        # Without these options, a whole row group is in memory, and often that is the whole file.
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            batches = file.iter_batches(batch_size=256, use_threads=False)
            records = (record for batch in batches for record in batch.to_pylist())
            for number, record in enumerate(records, 1):
                if isinstance(record.get(_PANDAS_ROW_NUMBERS), int):
                    del record[_PANDAS_ROW_NUMBERS]
                yield f"{source.name}:{number}", record
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise UsageError(f"{source.name}: cannot be read as Parquet: {error}") from None
