"""Runs the selected evals as one run, before the first test. Each eval's test then reports its own outcome."""

import os
from collections.abc import Generator
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import msgspec
import pytest

from trialkit.analysis.variant_verdicts import VariantVerdict
from trialkit.api.testing import EvalVariant, ProjectEvals
from trialkit.errors import UsageError
from trialkit.instrument.exit_guard import record_exit_code
from trialkit.masking.secrets import Secrets
from trialkit.values.text import escape_control_codes, pluralize

_NOT_RUN = VariantVerdict("failed", "the run of the evals did not end, so there is no verdict. See `trialkit runs`.")

Outcomes = dict[str, VariantVerdict]


def masked(message: object) -> str:
    return escape_control_codes(Secrets(os.environ).mask(str(message)))


class EvalItem(pytest.Item):
    def __init__(self, *, test: EvalVariant, **options: Any) -> None:
        super().__init__(**options)
        self.test = test
        self.outcome = _NOT_RUN

    def runtest(self) -> None:
        if self.outcome.status == "failed":
            pytest.fail(self.outcome.report, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        line = self.test.eval.call.where.rpartition(":")[2]
        return self.path, int(line) - 1 if line.isdigit() else 0, f"eval {self.name}"


class Runner:
    """Evals run first and apart, so that no fixture's patches reach them and no test's time limit covers them."""

    def __init__(self, evals: ProjectEvals) -> None:
        self._evals = evals
        self._outcomes: Outcomes = {}
        self._shared: Path | None = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, Any]:
        config, option = session.config, session.config.option
        items = [item for item in session.items if isinstance(item, EvalItem) and not item.get_closest_marker("skip")]
        stopped = session.testsfailed and not option.continue_on_collection_errors
        if items and not (stopped or option.collectonly or getattr(option, "setuponly", False)):
            if worker := getattr(config, "workerinput", None):
                folder = Path(option.basetemp).parent if option.basetemp else Path(gettempdir())
                self._shared = folder / f"trialkit-{worker['testrunuid']}.json"
                self._run_if_first(self._shared, items)
            else:
                if (terminal := config.pluginmanager.get_plugin("terminalreporter")) and option.verbose >= 0:
                    terminal.write_line(f"trialkit: running the evals of {pluralize(len(items), 'test')}")
                self._outcomes = self._run(items)
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        record_exit_code(int(session.exitstatus), final=True)

    def _run(self, items: list[EvalItem]) -> Outcomes:
        try:
            outcomes = self._evals.run([item.test for item in items])
        except UsageError as error:
            outcomes = [VariantVerdict("failed", masked(error))] * len(items)
        return {item.nodeid: outcome for item, outcome in zip(items, outcomes, strict=True)}

    def _run_if_first(self, shared: Path, items: list[EvalItem]) -> None:
        """pytest-xdist's workers all collect the same tests. One runs every eval, and the rest read what it wrote."""
        import fcntl

        with shared.open("ab") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                return
            if not shared.stat().st_size:
                os.write(file.fileno(), b" ")  # If this worker dies, the one that replaces it must not pay again.
                file.write(msgspec.json.encode(self._run(items)))

    def _await_first(self, shared: Path) -> Outcomes:
        import fcntl

        with shared.open("rb") as file:
            fcntl.lockf(file, fcntl.LOCK_SH)
            return msgspec.json.decode(file.read().strip() or b"{}", type=Outcomes)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        if isinstance(item, EvalItem):
            if self._shared and not self._outcomes:
                self._outcomes = self._await_first(self._shared)
            item.outcome = outcome = self._outcomes.get(item.nodeid, _NOT_RUN)
            if outcome.status == "skipped":
                item.add_marker(pytest.mark.skip(item.test.eval.skip or outcome.report))
            if outcome.run:
                item.user_properties += [("trialkit_run", outcome.run), ("trialkit_figures", outcome.figures)]
                item.user_properties += [("trialkit_warning", warning) for warning in outcome.warnings]
        return (yield)
