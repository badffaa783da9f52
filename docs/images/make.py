"""Makes the README's screenshots by replaying the demo: `make screenshots`. It needs Chromium on the PATH."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

HERE = Path(__file__).parent
DEMO = HERE.parents[1] / "examples/demo"
TRIALKIT = [sys.executable, "-m", "trialkit"]


def run_evals(project):
    """Run a project's evals, and return the run's id."""
    process = subprocess.run([*TRIALKIT, "run", "--json"], cwd=project, check=True, stdout=subprocess.PIPE)
    return json.loads(process.stdout)["run"]


@contextmanager
def serve_dashboard(project):
    """Start a project's dashboard on a free port, and yield its URL."""
    server = subprocess.Popen([*TRIALKIT, "view", "--port", "0"], cwd=project, stdout=subprocess.PIPE, text=True)
    try:
        yield server.stdout.readline().strip()
    finally:
        server.terminate()


def take_screenshot(browser, url, file_name, *, color_scheme, height):
    page = browser.new_page(viewport={"width": 1200, "height": height}, color_scheme=color_scheme)
    page.goto(url, timeout=120_000)
    page.screenshot(path=HERE / file_name)


def main():
    with TemporaryDirectory() as scratch:
        # Work on a copy with an empty store, so that earlier runs do not appear.
        demo = shutil.copytree(DEMO, Path(scratch, "demo"), ignore=shutil.ignore_patterns(".trialkit"))
        run_id = run_evals(demo)
        with serve_dashboard(demo) as base_url, sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            take_screenshot(browser, f"{base_url}runs/{run_id}", "run.png", color_scheme="light", height=566)
            comparison_url = f"{base_url}compare?head={run_id}&by=prompt"
            take_screenshot(browser, comparison_url, "comparison.png", color_scheme="dark", height=900)
            grid_url = f"{base_url}runs/{run_id}/cases?show=disagree"
            take_screenshot(browser, grid_url, "grid.png", color_scheme="light", height=640)


if __name__ == "__main__":
    main()
