"""Importing an Inspect AI log. Each of its samples becomes a case, and each epoch becomes a repeat."""

import math
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from trialkit.datasets.files import report_read_errors
from trialkit.formats.bundles.layout import MANIFEST_FILE
from trialkit.formats.importers.conversions import make_failure, parse_timestamp
from trialkit.formats.importers.inspect_archive import read_json_member
from trialkit.formats.importers.inspect_events import build_spans, extract_reply_text
from trialkit.formats.importers.run_builder import MAX_REPEATS, Json, RunBuilder
from trialkit.formats.importers.source import ImportSource
from trialkit.records.scores import Grade
from trialkit.records.trials import GradedTrial, Trial
from trialkit.values.jsonable import to_text
from trialkit.values.text import truncate

# A log whose process was killed has only the second of these.
_HEADER_FILES = ("header.json", "_journal/start.json")

# Inspect's letters stand for correct, partial, incorrect and no answer.
_PARTIAL = "P"
_LETTER_SCORES = {"C": 1.0, _PARTIAL: 0.5, "I": 0.0, "N": 0.0}
_WORD_SCORES = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


class InspectImporter:
    """Reads a log in either form: `.eval`, a ZIP archive with a file for each sample, or one `.json` document."""

    name = "inspect"
    description = "an Inspect log"
    extensions: tuple[str, ...] = (".eval", ".json")

    def matches(self, source: ImportSource) -> bool:
        if source.may_be_zip:
            names = source.zip_member_names
            is_bundle = MANIFEST_FILE in names
            return not is_bundle and any(name in names for name in _HEADER_FILES)
        spec = source.json_object.get("eval")
        return isinstance(spec, dict) and "task" in spec

    def read(self, source: ImportSource, builder: RunBuilder) -> None:
        if source.may_be_zip:
            with report_read_errors(str(source.path)), zipfile.ZipFile(source.path) as archive:
                _read_archive(archive, builder)
        else:
            _read_document(source.json_object, builder)


def _read_archive(archive: zipfile.ZipFile, builder: RunBuilder) -> None:
    """Read the samples in the dataset's order, with one in memory at a time."""
    # A sample that was retried is in the archive twice under one name. Reading by name gives the last copy.
    names = set(archive.namelist())
    header_name = next(name for name in _HEADER_FILES if name in names)
    header = read_json_member(archive, header_name)
    positions = _index_planned_samples(header)

    def get_sort_key(name: str) -> tuple[int, str]:
        # A sample's file is named samples/ID_epoch_N.json. Unplanned samples go last.
        sample_id = name.removeprefix("samples/").rpartition("_epoch_")[0]
        return positions.get(sample_id, len(positions)), name

    sample_names = [name for name in names if name.startswith("samples/") and name.endswith(".json")]
    sample_names.sort(key=get_sort_key)
    samples = (read_json_member(archive, name) for name in sample_names)
    _add_samples(header, samples, builder)


def _read_document(log: Json, builder: RunBuilder) -> None:
    """Read the samples in the dataset's order. Unplanned samples go last."""
    positions = _index_planned_samples(log)
    samples = sorted(log.get("samples") or (), key=lambda sample: positions.get(str(sample["id"]), len(positions)))
    _add_samples(log, samples, builder)


def _list_planned_samples(header: Json) -> list[str]:
    """Return the ids of the samples that Inspect set out to run."""
    sample_ids = header["eval"]["dataset"].get("sample_ids") or ()
    return [str(sample_id) for sample_id in sample_ids]


def _index_planned_samples(header: Json) -> dict[str, int]:
    return {sample_id: position for position, sample_id in enumerate(_list_planned_samples(header))}


def _add_samples(header: Json, samples: Iterable[Json], builder: RunBuilder) -> None:
    spec = header["eval"]
    added = set()
    for sample in samples:
        trial = _build_trial(spec, sample)
        grades = tuple(_build_grades(sample, builder))
        builder.add(GradedTrial(trial, grades), _extract_case_fields(sample))
        added.add((trial.case, trial.repeat))

    status = header.get("status", "started")
    if status != "success":
        builder.warn(f'the log\'s status is "{status}": samples that it lacks count as cancelled')
        _add_missing_samples(header, added, builder)

    reducers = spec["config"].get("epochs_reducer") or ["mean"]
    if reducers != ["mean"]:
        builder.warn(f"Inspect reduced the epochs by {', '.join(reducers)}. Here they are repeats, and are averaged.")


def _add_missing_samples(header: Json, added: set[tuple[str, int]], builder: RunBuilder) -> None:
    """Add a cancelled trial for each planned sample and epoch that the log does not have."""
    spec = header["eval"]
    # One repeat over the limit is enough for the builder to reject the log.
    epochs = min(spec["config"].get("epochs") or 1, MAX_REPEATS + 1)
    for case_id in _list_planned_samples(header):
        for repeat in range(epochs):
            if (case_id, repeat) not in added:
                builder.add(GradedTrial(_build_cancelled_trial(spec, case_id, repeat)), case_fields={})


def _extract_case_fields(sample: Json) -> Json:
    metadata: Json = sample.get("metadata") or {}
    return metadata | {name: sample[name] for name in ("input", "target", "choices") if sample.get(name)}


def _build_cancelled_trial(spec: Json, case_id: str, repeat: int) -> Trial:
    variant = {"model": spec["model"]}
    return Trial(id="", eval=spec["task"], case=case_id, variant=variant, repeat=repeat, ended="cancelled")


def _build_trial(spec: Json, sample: Json) -> Trial:
    # Epochs count from 1, and repeats from 0.
    trial = _build_cancelled_trial(spec, str(sample["id"]), repeat=sample["epoch"] - 1)
    error = sample.get("error")
    if error and error["message"].startswith("CancelledError"):
        return trial

    if error:
        trial = replace(trial, ended="errored", error=make_failure(error["message"], error.get("traceback", "")))
    else:
        output = sample.get("output") or {}
        trial = replace(trial, ended="returned", output=output.get("completion") or extract_reply_text(output))
    return replace(
        trial,
        started=parse_timestamp(sample.get("started_at")),
        duration=sample.get("working_time") or sample.get("total_time") or 0.0,
        spans=tuple(build_spans(sample)),
    )


def _build_grades(sample: Json, builder: RunBuilder) -> Iterator[Grade]:
    scores = sample.get("scores") or {}
    used_names = set(scores)
    for scorer, score in scores.items():
        for name, value in _split_score(scorer, score["value"], used_names):
            number = _parse_score(value)
            if number is not None:
                reason = score.get("explanation") or ""
            else:
                reason = f"it was {truncate(to_text(value), 80)}"
                if value not in (None, "NaN"):
                    builder.warn(
                        f'"{name}" has values that are not grades. They count as missing, where Inspect counts 0.'
                    )

            grade = builder.make_grade(name, number, reason)
            if value == _PARTIAL:
                # Partial credit is worth 0.5, which would otherwise reach the default pass threshold.
                grade = replace(grade, passed=False)
            yield grade


def _split_score(scorer: str, value: Any, used_names: set[str]) -> Iterator[tuple[str, Any]]:
    """Yield the name and value of each grade in a score, which may be a list or a dict of several.

    A dict's key is used as the name by itself unless it is in `used_names`. New names are added to that set.
    """
    if isinstance(value, list) and value:
        for index, item in enumerate(value):
            name = f"{scorer}.{index}"
            used_names.add(name)
            yield name, item
    elif isinstance(value, dict) and value:
        for key, item in value.items():
            name = f"{scorer}.{key}" if key in used_names else key
            used_names.add(name)
            yield name, item
    else:
        yield scorer, value


def _parse_score(value: Any) -> float | None:
    """Return a score as a finite number, or None if it is not one."""
    if isinstance(value, str):
        if value in _LETTER_SCORES:
            return _LETTER_SCORES[value]
        if value.lower() in _WORD_SCORES:
            return _WORD_SCORES[value.lower()]
    try:
        number = float(value)
    except (ValueError, TypeError):
        return None
    return number if math.isfinite(number) else None
