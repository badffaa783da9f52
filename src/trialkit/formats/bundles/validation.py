"""Checking that the run in a bundle is complete and consistent, before any of it enters a store."""

import re

import msgspec

from trialkit.config.settings import Settings
from trialkit.disk.backed_dict import DiskBackedDict
from trialkit.formats.bundles.layout import MAX_REPEATS, MAX_TRIALS, TRIALS_FILE, Manifest
from trialkit.formats.portable_run import PortableRun
from trialkit.records.outputs import blob_key
from trialkit.records.runs import Run
from trialkit.records.scores import Grade
from trialkit.records.trials import GradedTrial
from trialkit.store.trials import TrialKey
from trialkit.values.text import truncate

_RUN_ID = re.compile(r"[A-Za-z0-9][\w-]{0,63}", re.ASCII)
_TRIAL_ID = re.compile("[0-9a-f]{16}")
_MAX_TIMESTAMP = 1e11
_MAX_REPEAT_NUMBER = 2**31


def validate_run(portable: PortableRun, manifest: Manifest) -> None:
    """Read every case, trial and attachment of a run, and raise ValueError at the first problem."""
    _check_run_record(portable.run)
    case_positions = _check_cases(portable)
    blob_keys = _check_trials(portable, case_positions, manifest.trials)
    for key in blob_keys.difference(manifest.missing_blobs):
        content = portable.read_blob(key)
        if content is None or blob_key(content) != key:
            raise ValueError(f"the attachment {key} is missing or altered")


def _check_run_record(run: Run) -> None:
    if not _RUN_ID.fullmatch(run.id):
        raise ValueError(f'"{run.id}" cannot be the id of a run')
    if not 0 <= run.started < _MAX_TIMESTAMP or run.state == "running":
        raise ValueError("its run has an invalid start time, or has not ended")

    repeats_are_valid = all(0 < info.repeats <= MAX_REPEATS for info in run.evals)
    if run.trials > MAX_TRIALS or not repeats_are_valid:
        raise ValueError(f"its run plans over {MAX_TRIALS:,} trials, or has an invalid number of repeats")

    names = {info.name for info in run.evals if info.variants}
    if len(names) < len(run.evals):
        raise ValueError("an eval in its run has no variants, or has the same name as another")

    # Summarising the run reads this setting. An invalid value raises a ValidationError, which is a ValueError.
    msgspec.convert({"max_errors": run.settings.get("max_errors", "2%")}, Settings)


def _check_cases(portable: PortableRun) -> DiskBackedDict:
    """Check the number and ids of the cases, and return each one's position in its eval under its `_case_key`."""
    positions = DiskBackedDict()
    for eval_index, info in enumerate(portable.run.evals):
        count = 0
        for case in portable.read_cases(eval_index):
            if not positions.add(_case_key(eval_index, case.id), count):
                raise ValueError(f'"{info.name}" has the case "{truncate(case.id, 40)}" twice')
            count += 1
        if count != info.cases:
            raise ValueError(f'"{info.name}" should have {info.cases:,} cases, and has {count:,}')
    return positions


def _case_key(eval_index: int, case_id: str) -> str:
    return f"{eval_index} {case_id}"


def _check_trials(portable: PortableRun, case_positions: DiskBackedDict, expected_count: int) -> set[str]:
    """Check that each trial belongs to the run and appears once, and return the keys of their attachments."""
    blob_keys: set[str] = set()
    seen = DiskBackedDict()
    line_number = 0
    for line_number, (place, result) in enumerate(portable.read_results(), 1):
        trial = result.trial
        if not _belongs_to_run(place, result, portable.run, case_positions):
            raise ValueError(f"{TRIALS_FILE}:{line_number} does not fit its run")
        slot = str((*place, trial.repeat, trial.purpose))
        if not seen.add(trial.id) or not seen.add(slot):
            raise ValueError(f"{TRIALS_FILE}:{line_number} repeats an earlier trial")
        blob_keys.update(attachment.blob for attachment in trial.attachments.values())
    if line_number != expected_count:
        raise ValueError(f"it should have {expected_count:,} trials, and has {line_number:,}")
    return blob_keys


def _belongs_to_run(place: TrialKey, result: GradedTrial, run: Run, case_positions: DiskBackedDict) -> bool:
    """Return whether the run could have produced this result at this place."""
    trial = result.trial
    if not 0 <= place.eval < len(run.evals):
        return False
    info = run.evals[place.eval]
    if not 0 <= place.variant < len(info.variants):
        return False
    if case_positions.get(_case_key(place.eval, trial.case)) != place.position:
        return False

    # Trials with another purpose, such as reruns that confirm a regression, are not bound by the eval's repeats.
    repeat_limit = info.repeats if trial.purpose == "system" else _MAX_REPEAT_NUMBER
    if not 0 <= trial.repeat < repeat_limit:
        return False
    if not _TRIAL_ID.fullmatch(trial.id):
        return False
    return all(_is_valid_grade(grade) for grade in result.grades)


def _is_valid_grade(grade: Grade) -> bool:
    values = [grade.value, *(review.value for review in grade.reviews)]
    if not all(value is None or 0 <= value <= 1 for value in values):
        return False
    if grade.reviews and grade.source != "manual":
        return False
    return all(0 <= review.time < _MAX_TIMESTAMP for review in grade.reviews)
