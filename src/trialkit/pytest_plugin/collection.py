"""Finds eval files for pytest, and makes a test for each eval and variant in them."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from trialkit.api.testing import EvalVariant, ProjectEvals
from trialkit.errors import UsageError
from trialkit.instrument.exit_guard import awaiting_verdict
from trialkit.pytest_plugin.running import EvalItem, RunnerPlugin, sanitize
from trialkit.values.jsonable import to_text
from trialkit.values.text import escape_control_codes

_VALID_MARK = r"[^\W_][\w+./-]*"
_RESERVED_MARKS = {"skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings", "timeout", "flaky"}
"""An eval's tags become marks, except for these, which would change how its test runs."""


class Collection:
    """What the plugin knows during one pytest session. It is created at the first file that may have evals."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        # From here on, the evals' code may run. If it exits the process, the exit code must not be 0.
        guard = ExitStack()
        guard.enter_context(awaiting_verdict())
        config.add_cleanup(guard.close)

    @cached_property
    def evals(self) -> ProjectEvals:
        """The project's evals. Loading them also registers the plugin that will run them."""
        project = self._config.getoption("trialkit_project")
        evals = ProjectEvals(self._config.invocation_params.dir, project, self._is_test_module)
        self._config.pluginmanager.register(RunnerPlugin(evals), "trialkit-runner")
        return evals

    def _is_test_module(self, path: Path) -> bool:
        return any(fnmatch(path.name, glob) or path.match(glob) for glob in self._config.getini("python_files"))

    def warnings(self) -> list[str]:
        if "evals" not in vars(self):  # The project was never loaded.
            return []
        return [sanitize(warning) for warning in self.evals.warnings()]

    def add_eval_collector(self, path: Path, parent: pytest.Collector, collectors: list[Any]) -> list[Any]:
        """Return pytest's own `collectors` for a file, with an `EvalFile` added if it is an eval file."""
        is_named_on_command_line = parent.session.isinitpath(path) and path.name.endswith("_eval.py")
        try:
            if not self.evals.includes_file(path, is_named_on_command_line):
                return collectors
        except UsageError as error:
            raise pytest.UsageError(f"trialkit: {sanitize(error)}") from None

        module = next((collector for collector in collectors if type(collector) is pytest.Module), None)
        if self._is_test_module(path):
            return [*collectors, EvalFile.from_parent(parent, path=path, evals=self.evals, module=module)]
        # pytest treats any file named on its command line as a test module, and would import this one a second time.
        other_collectors = [collector for collector in collectors if collector is not module]
        return [*other_collectors, EvalFile.from_parent(parent, path=path, evals=self.evals, module=None)]


class EvalFile(pytest.File):
    """Collects the evals of one file. If it is also a test module, `module` is pytest's own collector for it."""

    def __init__(self, *, evals: ProjectEvals, module: pytest.Module | None, **options: Any) -> None:
        super().__init__(**options)
        self._evals = evals
        self._module = module

    def collect(self) -> Iterator[EvalItem]:
        name_counts: Counter[str] = Counter()
        for test in self._load_tests():
            name = _make_test_name(test)
            name_counts[name] += 1
            if name_counts[name] > 1:
                name += f"-{name_counts[name]}"

            # Left to make the id, pytest 9.2 takes the brackets for part of the name, and --lf never finds it again.
            item = EvalItem.from_parent(self, name=name, nodeid=f"{self.nodeid}::{name}", test=test)
            if test.eval.suite:
                item.extra_keyword_matches.add(test.eval.suite)  # So that `-k` can select by suite.
            for tag in ["trialkit", *test.eval.tags]:
                if tag not in _RESERVED_MARKS and re.fullmatch(_VALID_MARK, tag):
                    self._register_mark(tag)
                    item.add_marker(tag)
            yield item

    def _load_tests(self) -> list[EvalVariant]:
        try:
            module = self._module.obj if self._module else None
        except (Exception, pytest.skip.Exception):  # The test module's own collector reports it.
            return []
        try:
            return self._evals.tests(self.path, module)
        except UsageError as error:
            raise self.CollectError(sanitize(error)) from None

    def _register_mark(self, tag: str) -> None:
        """Declare a mark, so that pytest does not warn that it is unknown."""
        line = f"{tag}: a tag of evals"
        if line not in self.config.getini("markers"):
            self.config.addinivalue_line("markers", line)


def _make_test_name(test: EvalVariant) -> str:
    """Return a name such as `math[model=a,prompt=short]`, on one line and with secrets masked."""
    name = test.eval.name
    if test.variant:
        labels = ",".join(f"{axis}={to_text(label)}" for axis, label in test.variant.items())
        name += f"[{labels}]"
    on_one_line = " ".join(sanitize(name).split())
    return escape_control_codes(on_one_line)
