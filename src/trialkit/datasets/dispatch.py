"""Choosing the reader for a dataset."""

from pathlib import Path

from trialkit.datasets.files import report_read_errors, require_format
from trialkit.datasets.hints import describe_missing_path
from trialkit.datasets.source import CaseSource, LocatedRows, WarningCallback
from trialkit.errors import UsageError, did_you_mean

# The options of `tk.cases` that apply only to some kinds of dataset. A kind is a file format, "folder" or "python".
_KINDS_BY_OPTION = {
    "key": {"json", "yaml", "python"},
    "sheet": {"xlsx"},
    "columns": {"csv", "tsv", "xlsx", "jsonl", "json", "yaml", "python"},
}


def read_rows(source: CaseSource, folder: Path, warn: WarningCallback) -> LocatedRows:
    """Return a dataset's rows, of which there may be none. `folder` is the folder of the eval's file.

    Each reader is imported only when it is needed, because some of them load large libraries.
    """
    path = source.path(folder)
    if path is None:
        from trialkit.datasets.python_objects import read_python_objects

        _check_options(source, "python")
        return read_python_objects(source, warn)

    kind = _detect_kind(path, source.name)
    _check_options(source, kind)
    if kind == "jsonl":
        from trialkit.datasets.json_files import read_jsonl

        return read_jsonl(path, source)
    if kind == "json":
        from trialkit.datasets.json_files import read_json

        return read_json(path, source)
    if kind in ("csv", "tsv"):
        from trialkit.datasets.csv_files import read_csv

        return read_csv(path, source, warn)
    if kind == "yaml":
        from trialkit.datasets.yaml_files import read_yaml

        return read_yaml(path, source)
    if kind == "xlsx":
        from trialkit.datasets.workbooks import read_workbook

        return read_workbook(path, source, warn)
    if kind == "parquet":
        from trialkit.datasets.parquet import read_parquet

        return read_parquet(path, source)
    from trialkit.datasets.folders import read_folder

    return read_folder(path, source)


def _detect_kind(path: Path, name: str) -> str:
    """Return "folder" or the file's format. Raises UsageError if the path does not exist."""
    with report_read_errors(name):
        if path.is_dir():
            return "folder"
        if path.exists():
            return require_format(path, name)
        sibling_names = []
        if path.parent.is_dir():
            sibling_names = [entry.name for entry in path.parent.iterdir()]
    raise UsageError(f"{name}: {describe_missing_path(path)}{did_you_mean(path.name, sibling_names)}")


def _check_options(source: CaseSource, kind: str) -> None:
    for option, kinds in _KINDS_BY_OPTION.items():
        if getattr(source, option) is not None and kind not in kinds:
            raise UsageError(f"{source.name}: {option}= does not apply to this kind of dataset ({kind}). Remove it.")
