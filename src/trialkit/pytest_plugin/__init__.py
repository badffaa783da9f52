"""Collects evals as pytest's tests. Every session loads this module, so it imports no more until it finds one."""

import os
from collections.abc import Generator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from trialkit.pytest_plugin.collection import Collection

_CONFIGURED = pytest.StashKey[bool]()
_COLLECTION: "pytest.StashKey[Collection]" = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("trialkit")
    group.addoption("--trialkit-project", metavar="NAME", help="Collect the evals of this project of the config.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "trialkit: an eval")


@pytest.hookimpl(wrapper=True)
def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> Generator[None, Any, Any]:
    collectors = yield
    config = parent.config
    if file_path.suffix != ".py" or not _may_hold_evals(file_path, config, bool(collectors)):
        return collectors
    if _COLLECTION not in config.stash:
        from trialkit.pytest_plugin.collection import Collection

        config.stash[_COLLECTION] = Collection(config)
    return config.stash[_COLLECTION].collectors(file_path, parent, collectors)


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> Generator[None, Any, Any]:
    if not _uses_trialkit(pyfuncitem.module):
        return (yield)
    from trialkit.pytest_plugin.plain_tests import scores_checked

    with scores_checked(pyfuncitem):
        return (yield)


def _uses_trialkit(module: object) -> bool:
    for value in list(getattr(module, "__dict__", {}).values()):
        if type(value) is ModuleType and value.__name__.partition(".")[0] == "trialkit":
            return True
        if type(value) is FunctionType and str(value.__module__).startswith("trialkit.scorers."):
            return True
    return False


def _may_hold_evals(file: Path, config: pytest.Config, is_test_module: bool) -> bool:
    """Only a config can give eval files another name."""
    if _CONFIGURED not in config.stash:
        here = config.invocation_params.dir
        config.stash[_CONFIGURED] = bool(os.environ.get("TRIALKIT_CONFIG")) or any(
            _holds(folder / "trialkit.toml", b"") or _holds(folder / "pyproject.toml", b"tool.trialkit")
            for folder in (here, *here.parents)
        )
    if config.stash[_CONFIGURED]:
        # A session of plain tests should not pay for loading trialkit.
        is_plain = is_test_module or file.name in ("conftest.py", "__init__.py")
        return file.name.endswith("_eval.py") or not is_plain or _holds(file, b"trialkit")
    if not file.name.endswith("_eval.py") or not _holds(file, b"import"):
        return False
    from trialkit.project.eval_detection import may_define_evals

    return any(may_define_evals(file, root) for root in {config.invocation_params.dir, config.rootpath})


def _holds(file: Path, text: bytes) -> bool:
    try:
        return text in file.read_bytes().replace(b"\0", b"")
    except OSError:
        return False


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    """From the reports, since under pytest-xdist this process collects nothing."""
    reports = [report for outcome in ("passed", "failed") for report in terminalreporter.stats.get(outcome, [])]
    notes = [(report.nodeid, *pair) for report in reports for pair in getattr(report, "user_properties", [])]
    runs = {value for _, name, value in notes if name == "trialkit_run"}
    if not runs and _COLLECTION in config.stash:  # A run would have carried these warnings.
        notes += [("", "trialkit_warning", warning) for warning in config.stash[_COLLECTION].warnings()]
    if not any(name in ("trialkit_run", "trialkit_warning") for _, name, _ in notes):
        return
    lines = sorted(f"{test}: {value}" for test, name, value in notes if name == "trialkit_figures")
    lines += dict.fromkeys(f"warning: {value}" for _, name, value in notes if name == "trialkit_warning")
    terminalreporter.section("trialkit")
    for line in [*lines, *(f"To see the whole run: trialkit show {run}" for run in sorted(runs))]:
        terminalreporter.write_line(line)
