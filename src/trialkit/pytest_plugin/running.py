"""Runs the selected evals as one run, before the first test. Each eval's test then reports its own verdict."""

import os
from collections.abc import Generator
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import msgspec
import pytest

from trialkit.analysis.variant_verdicts import VariantVerdict
from trialkit.api.testing import EvalVariant, ProjectEvals
from trialkit.disk.files import write_atomically
from trialkit.errors import UsageError
from trialkit.instrument.exit_guard import record_exit_code
from trialkit.masking.secrets import Secrets
from trialkit.values.text import escape_control_codes, pluralize

_NOT_RUN = VariantVerdict("failed", "the run of the evals did not end, so there is no verdict. See `trialkit runs`.")

_VerdictsByTest = dict[str, VariantVerdict]


def sanitize(message: object) -> str:
    """Make a message safe to print, by masking secrets and escaping terminal control codes."""
    return escape_control_codes(Secrets(os.environ).mask(str(message)))


class EvalItem(pytest.Item):
    """The test for one eval and variant. It runs nothing itself, and only reports the verdict that it is given."""

    def __init__(self, *, test: EvalVariant, **options: Any) -> None:
        super().__init__(**options)
        self.test = test
        self.verdict = _NOT_RUN

    def runtest(self) -> None:
        if self.verdict.status == "failed":
            pytest.fail(self.verdict.report, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        line_number = self.test.eval.call.where.rpartition(":")[2]
        line_index = int(line_number) - 1 if line_number.isdigit() else 0
        return self.path, line_index, f"eval {self.name}"


class RunnerPlugin:
    """Runs the evals before any test, so that no fixture's patches reach them and no test's timeout covers them."""

    def __init__(self, evals: ProjectEvals) -> None:
        self._evals = evals
        self._verdicts: _VerdictsByTest = {}
        self._verdicts_file: Path | None = None  # Under pytest-xdist, the file through which workers share them.

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, Any]:
        items = [item for item in session.items if isinstance(item, EvalItem) and not item.get_closest_marker("skip")]
        if items and _will_run_tests(session):
            config = session.config
            if getattr(config, "workerinput", None):  # This process is a worker of pytest-xdist.
                self._verdicts_file = _choose_verdicts_file(config)
                self._run_if_first(self._verdicts_file, items)
            else:
                terminal = config.pluginmanager.get_plugin("terminalreporter")
                if terminal and config.option.verbose >= 0:
                    terminal.write_line(f"trialkit: running the evals of {pluralize(len(items), 'test')}")
                self._verdicts = self._run_evals(items)
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        record_exit_code(int(session.exitstatus), final=True)

    def _run_evals(self, items: list[EvalItem]) -> _VerdictsByTest:
        try:
            verdicts = self._evals.run([item.test for item in items])
        except UsageError as error:
            verdicts = [VariantVerdict("failed", sanitize(error))] * len(items)
        return {item.nodeid: verdict for item, verdict in zip(items, verdicts, strict=True)}

    def _run_if_first(self, verdicts_file: Path, items: list[EvalItem]) -> None:
        """pytest-xdist's workers all collect the same tests. One runs every eval, and the rest read what it wrote."""
        from filelock import FileLock, Timeout

        try:
            held_lock = FileLock(verdicts_file.with_suffix(".lock")).acquire(blocking=False)
        except Timeout:  # Another worker has the lock, and is running the evals.
            return
        with held_lock:
            if not verdicts_file.exists():
                # Mark the run as started. If this worker dies, its replacement must not pay for the run again.
                verdicts_file.write_bytes(b"{}")
                write_atomically(verdicts_file, msgspec.json.encode(self._run_evals(items)))

    def _wait_for_verdicts(self, verdicts_file: Path) -> _VerdictsByTest:
        from filelock import FileLock

        with FileLock(verdicts_file.with_suffix(".lock")):  # Blocks until the worker that runs the evals has finished.
            if not verdicts_file.exists():
                return {}
            return msgspec.json.decode(verdicts_file.read_bytes() or b"{}", type=_VerdictsByTest)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        if isinstance(item, EvalItem):
            self._attach_verdict(item)
        return (yield)

    def _attach_verdict(self, item: EvalItem) -> None:
        if self._verdicts_file and not self._verdicts:
            self._verdicts = self._wait_for_verdicts(self._verdicts_file)
        verdict = self._verdicts.get(item.nodeid, _NOT_RUN)
        item.verdict = verdict
        if verdict.status == "skipped":
            item.add_marker(pytest.mark.skip(item.test.eval.skip or verdict.report))
        if verdict.run:
            # `pytest_terminal_summary` prints these.
            item.user_properties += [("trialkit_run", verdict.run), ("trialkit_figures", verdict.figures)]
            item.user_properties += [("trialkit_warning", warning) for warning in verdict.warnings]


def _will_run_tests(session: pytest.Session) -> bool:
    option = session.config.option
    if session.testsfailed and not option.continue_on_collection_errors:
        return False
    return not option.collectonly and not getattr(option, "setuponly", False)


def _choose_verdicts_file(config: Any) -> Path:
    """Return a path that is the same in all the pytest-xdist workers of one session."""
    # Each worker's `basetemp` is a subfolder of the session's.
    folder = Path(config.option.basetemp).parent if config.option.basetemp else Path(gettempdir())
    return folder / f"trialkit-{config.workerinput['testrunuid']}.json"
