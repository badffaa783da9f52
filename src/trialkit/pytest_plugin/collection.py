"""Eval files as collectors, with a test for each eval and variant."""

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
from trialkit.pytest_plugin.running import EvalItem, Runner, masked
from trialkit.values.jsonable import to_text
from trialkit.values.text import escape_control_codes

_ACTIVE_MARKS = {"skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings", "timeout", "flaky"}
"""A tag with such a name would change how its test runs, so it becomes no mark."""


class Collection:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        # From here on the evals' code may run, and must not end pytest with 0.
        guard = ExitStack()
        guard.enter_context(awaiting_verdict())
        config.add_cleanup(guard.close)

    @cached_property
    def evals(self) -> ProjectEvals:
        project = self._config.getoption("trialkit_project")
        evals = ProjectEvals(self._config.invocation_params.dir, project, self._is_test_module)
        self._config.pluginmanager.register(Runner(evals), "trialkit-runner")
        return evals

    def _is_test_module(self, path: Path) -> bool:
        return any(fnmatch(path.name, glob) or path.match(glob) for glob in self._config.getini("python_files"))

    def warnings(self) -> list[str]:
        return [masked(warning) for warning in self.evals.warnings()] if "evals" in vars(self) else []

    def collectors(self, path: Path, parent: pytest.Collector, others: list[Any]) -> list[Any]:
        """`others` are pytest's own collectors of the file."""
        is_test = self._is_test_module(path)
        named = parent.session.isinitpath(path) and path.name.endswith("_eval.py")
        try:
            if not self.evals.holds(path, named):
                return others
        except UsageError as error:
            raise pytest.UsageError(f"trialkit: {masked(error)}") from None
        module = next((each for each in others if type(each) is pytest.Module), None)
        file = EvalFile.from_parent(parent, path=path, evals=self.evals, module=module if is_test else None)
        # pytest takes any file that is named for a test module, and would import it a second time.
        return [*(each for each in others if is_test or each is not module), file]


class EvalFile(pytest.File):
    def __init__(self, *, evals: ProjectEvals, module: pytest.Module | None, **options: Any) -> None:
        super().__init__(**options)
        self._evals = evals
        self._module = module

    def collect(self) -> Iterator[EvalItem]:
        names: Counter[str] = Counter()
        for test in self._tests():
            cell = ",".join(f"{axis}={to_text(label)}" for axis, label in test.variant.items())
            name = escape_control_codes(" ".join(masked(test.eval.name + (f"[{cell}]" if cell else "")).split()))
            names[name] += 1
            name += f"-{names[name]}" * (names[name] > 1)
            # Left to make the id, pytest 9.2 takes the brackets for part of the name, and --lf never finds it again.
            item = EvalItem.from_parent(self, name=name, nodeid=f"{self.nodeid}::{name}", test=test)
            item.extra_keyword_matches.update(filter(None, [test.eval.suite]))
            for tag in ["trialkit", *test.eval.tags]:
                if tag not in _ACTIVE_MARKS and re.fullmatch(r"[^\W_][\w+./-]*", tag):
                    self._declare(tag)
                    item.add_marker(tag)
            yield item

    def _tests(self) -> list[EvalVariant]:
        try:
            module = self._module.obj if self._module else None
        except (Exception, pytest.skip.Exception):  # The test module's own collector reports it.
            return []
        try:
            return self._evals.tests(self.path, module)
        except UsageError as error:
            raise self.CollectError(masked(error)) from None

    def _declare(self, tag: str) -> None:
        if (line := f"{tag}: a tag of evals") not in self.config.getini("markers"):
            self.config.addinivalue_line("markers", line)
