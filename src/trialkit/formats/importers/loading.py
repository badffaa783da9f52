"""Opening a file or folder of results, whatever its format."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from stat import S_ISFIFO

from trialkit.datasets.files import guess_format, report_read_errors
from trialkit.errors import UsageError
from trialkit.formats.bundles.reader import read_bundle
from trialkit.formats.importers.options import ImportOptions, TableOptions
from trialkit.formats.importers.protocol import Importer, report_malformed_data
from trialkit.formats.importers.registry import describe_known_formats, find_importer
from trialkit.formats.importers.run_builder import RunBuilder
from trialkit.formats.importers.source import ImportSource
from trialkit.formats.importers.tables import NotATableOfResults, TableImporter
from trialkit.formats.portable_run import PortableRun


@contextmanager
def open_results(path: Path, table_options: TableOptions, options: ImportOptions) -> Iterator[PortableRun]:
    """Yield the run in a bundle, or the run that an importer builds from another format. Raises UsageError."""
    with report_read_errors(str(path)):
        is_pipe = S_ISFIFO(path.stat().st_mode)
    if is_pipe:
        raise UsageError(f"{path} is a pipe, and results are read more than once. Save them to a file first.")

    source = ImportSource(path, table_options)
    importer = _choose_importer(source)
    if importer is not None:
        yield _run_importer(importer, source, options)
        return

    # A bundle is already a whole run, so it needs no importer. Any other ZIP archive, even a damaged one, also goes to
    # the bundle reader, which says what is wrong with it.
    if not source.may_be_zip:
        raise UsageError(_describe_unknown_format(path))
    if options != ImportOptions():
        raise UsageError(f"{path}: a bundle is imported as it is, so leave out --name, --pass-at and --label")
    with read_bundle(path) as portable:
        yield portable


def _describe_unknown_format(path: Path) -> str:
    return (
        f"{path} is not in a format that trialkit can import. "
        f"The known formats are: a bundle (.zip), {describe_known_formats()}."
    )


def _choose_importer(source: ImportSource) -> Importer | None:
    if source.table_options == TableOptions():
        return find_importer(source)

    # By giving a table's options, the user has said that the file is a table, whatever its content looks like.
    importer = TableImporter()
    if not importer.matches(source):
        raise UsageError(f"{source.path}: columns can be named only for a table: {', '.join(importer.extensions)}")
    return importer


def _run_importer(importer: Importer, source: ImportSource, options: ImportOptions) -> PortableRun:
    builder = RunBuilder(eval_name=options.name, pass_at=options.pass_at)
    try:
        with report_malformed_data(source.path, importer.description):
            importer.read(source, builder)
    except NotATableOfResults as error:
        # Any tool may write JSON, so only the user's flags show that a JSON file is meant as a table.
        if source.table_options == TableOptions() and guess_format(source.path) in ("json", "jsonl"):
            raise UsageError(f"{_describe_unknown_format(source.path)}\nIf it is a table: {error}") from None
        raise
    source.release_json_document()
    if builder.is_empty:
        raise UsageError(f"{source.path} holds no results")
    return builder.build(importer.name, options.labels)
