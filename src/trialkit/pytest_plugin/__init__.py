"""The pytest plugin, which collects each eval and variant as a test.

Every pytest session loads this module wherever trialkit is installed, so it imports the rest of trialkit only once
it finds a file that needs it.
"""

import os
from collections.abc import Generator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from trialkit.pytest_plugin.collection import Collection

_HAS_CONFIG = pytest.StashKey[bool]()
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
    if file_path.suffix != ".py" or not _may_contain_evals(file_path, config, is_test_module=bool(collectors)):
        return collectors
    if _COLLECTION not in config.stash:
        from trialkit.pytest_plugin.collection import Collection

        config.stash[_COLLECTION] = Collection(config)
    return config.stash[_COLLECTION].add_eval_collector(file_path, parent, collectors)


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> Generator[None, Any, Any]:
    """Check that an ordinary test which uses trialkit's scorers does not ignore their scores."""
    if not _uses_trialkit(pyfuncitem.module):
        return (yield)
    from trialkit.pytest_plugin.plain_tests import checking_scores

    with checking_scores(pyfuncitem):
        return (yield)


def _uses_trialkit(module: object) -> bool:
    """Whether a test module has imported trialkit, or one of its scorers."""
    for value in list(getattr(module, "__dict__", {}).values()):
        if type(value) is ModuleType and value.__name__.partition(".")[0] == "trialkit":
            return True
        if type(value) is FunctionType and str(value.__module__).startswith("trialkit.scorers."):
            return True
    return False


def _may_contain_evals(file: Path, config: pytest.Config, is_test_module: bool) -> bool:
    """A cheap first test, which avoids loading trialkit in a session that has only ordinary tests."""
    if _HAS_CONFIG not in config.stash:
        config.stash[_HAS_CONFIG] = _has_trialkit_config(config.invocation_params.dir)
    has_default_name = file.name.endswith("_eval.py")

    if config.stash[_HAS_CONFIG]:
        # The config may give eval files any name.
        belongs_to_pytest = is_test_module or file.name in ("conftest.py", "__init__.py")
        if belongs_to_pytest and not has_default_name:
            return _file_contains(file, b"trialkit")
        return True

    if not has_default_name or not _file_contains(file, b"import"):
        return False
    from trialkit.project.eval_detection import may_define_evals

    return any(may_define_evals(file, root) for root in {config.invocation_params.dir, config.rootpath})


def _has_trialkit_config(start: Path) -> bool:
    if os.environ.get("TRIALKIT_CONFIG"):
        return True
    for folder in (start, *start.parents):
        if os.path.isfile(folder / "trialkit.toml"):  # noqa: PTH113 (Path.is_file raises if access is denied.)
            return True
        if _file_contains(folder / "pyproject.toml", b"tool.trialkit"):
            return True
    return False


def _file_contains(file: Path, text: bytes) -> bool:
    try:
        content = file.read_bytes()
    except OSError:
        return False
    return text in content.replace(b"\0", b"")  # Without its zero bytes, ASCII text in UTF-16 matches too.


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    """Print each eval's figures, any warnings, and the command that shows the whole run."""
    run_ids = set()
    figure_lines = []
    warnings = []
    # These come from the tests' reports, because under pytest-xdist this process runs no tests itself.
    reports = terminalreporter.stats.get("passed", []) + terminalreporter.stats.get("failed", [])
    for report in reports:
        for name, value in getattr(report, "user_properties", []):
            if name == "trialkit_run":
                run_ids.add(value)
            elif name == "trialkit_figures":
                figure_lines.append(f"{report.nodeid}: {value}")
            elif name == "trialkit_warning":
                warnings.append(value)
    if not run_ids and _COLLECTION in config.stash:  # If there had been a run, it would have carried these warnings.
        warnings += config.stash[_COLLECTION].warnings()
    if not run_ids and not warnings:
        return

    terminalreporter.section("trialkit")
    for line in sorted(figure_lines):
        terminalreporter.write_line(line)
    for warning in dict.fromkeys(warnings):
        terminalreporter.write_line(f"warning: {warning}")
    for run_id in sorted(run_ids):
        terminalreporter.write_line(f"To see the whole run: trialkit show {run_id}")
