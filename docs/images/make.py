"""Makes the README's screenshots from the demo, replayed: `make screenshots`. It needs Chromium on the PATH."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

HERE = Path(__file__).parent
COMMAND = [sys.executable, "-m", "trialkit"]

with TemporaryDirectory() as scratch:
    demo = shutil.copytree(HERE.parents[1] / "examples/demo", Path(scratch, "demo"), ignore=lambda *_: [".trialkit"])
    run = json.loads(subprocess.run([*COMMAND, "run", "--json"], cwd=demo, check=True, stdout=subprocess.PIPE).stdout)
    shots = {"run": f"runs/{run['run']}", "comparison": f"compare?head={run['run']}&by=prompt"}
    server = subprocess.Popen([*COMMAND, "view", "--port", "0"], cwd=demo, stdout=subprocess.PIPE, text=True)
    try:
        address = server.stdout.readline().strip()
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            for (name, path), scheme, height in zip(shots.items(), ("light", "dark"), (566, 720), strict=True):
                page = browser.new_page(viewport={"width": 1200, "height": height}, color_scheme=scheme)
                page.goto(address + path)
                page.screenshot(path=HERE / f"{name}.png")
    finally:
        server.terminate()
