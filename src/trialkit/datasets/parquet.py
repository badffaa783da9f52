"""Reading Parquet files, which needs the `parquet` extra."""

from pathlib import Path

from trialkit.datasets.source import CaseSource, LocatedRows
from trialkit.errors import UsageError
from trialkit.system.installation import install_command

# pandas saves an unnamed index under this name. If it holds integers, they are only row numbers.
_PANDAS_INDEX_COLUMN = "__index_level_0__"


def read_parquet(path: Path, source: CaseSource) -> LocatedRows:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise UsageError(f"{source.name}: reading Parquet needs pyarrow: {install_command('parquet')}") from None

    row_number = 0
    try:
        # Without these options, pyarrow loads a whole row group into memory, and that is often the whole file.
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            for batch in file.iter_batches(batch_size=256, use_threads=False):
                for row in batch.to_pylist():
                    row_number += 1
                    if isinstance(row.get(_PANDAS_INDEX_COLUMN), int):
                        del row[_PANDAS_INDEX_COLUMN]
                    yield f"{source.name}:{row_number}", row
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise UsageError(f"{source.name}: cannot be read as Parquet: {error}") from None
