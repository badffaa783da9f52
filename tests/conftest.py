import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

pytest_plugins = [
    "support.project",
    "support.local_model",
    "support.provider",
    "support.calls",
    "support.engines",
    "support.yaml_evals",
]

# A shell starts background jobs with SIGINT ignored, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# No test may reach a container engine that it did not set up.
os.environ["DOCKER_HOST"] = os.environ["CONTAINER_HOST"] = f"unix://{Path(__file__).with_name('no-engine.sock')}"

SHARED = Path(__file__).resolve().parents[2] / "shared"

# These fixtures start processes or read large files, so `make check` leaves out the tests that use them.
SLOW_FIXTURES = {"project", "shared", "local_model", "engines", "cluster", "programs", "browser", "pytester"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def shared():
    """The folder of public data beside the checkout."""
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the public data in ../shared")
    return SHARED


@pytest.fixture(autouse=True)
def no_real_providers(monkeypatch):
    """No test may reach a provider, or be steered by the settings of whoever runs it."""
    for name in list(os.environ):
        if name.startswith(("TRIALKIT_", "OPENAI_", "ANTHROPIC_", "OPENROUTER_", "GEMINI_", "OLLAMA_", "GITHUB_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TRIALKIT_DATA_URL", "http://127.0.0.1:9")
    for name in ("FORCE_COLOR", "NO_COLOR", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)
    for name in ("OPENAI", "ANTHROPIC", "OPENROUTER", "GEMINI", "OLLAMA"):
        monkeypatch.setenv(f"{name}_BASE_URL", "http://127.0.0.1:9/v1")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    lacks_engine = report.skipped and "no container engine could start" in str(report.longrepr)
    if report.skipped and os.environ.get("CI") and not lacks_engine:
        report.outcome, report.longrepr = "failed", f"a skip fails in CI: {report.longrepr}"
    return report
