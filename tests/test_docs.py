"""The manual's examples. Each page runs from top to bottom in a folder of its own.

A block with a title is written to that file, a `python` block without one is run, and so is an `sh` block, where a line
that ends with `# exit N` must exit with N. Other blocks are only shown.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", CHECKOUT / "ARCHITECTURE.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^(`{3,})(\w*)(?: title="([^"]+)")?\n(.*?)^\1$', re.MULTILINE | re.DOTALL)


def examples(page):
    return [block[1:] for block in BLOCK.findall(page.read_text()) if block[2] or block[1] in ("python", "sh")]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, project, request):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    if re.search(r"openai|anthropic", "".join(code for *_, code in examples(page)), re.IGNORECASE):
        url = request.getfixturevalue("local_model")
        env |= {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url}
        env |= {"OPENAI_API_KEY": "none", "ANTHROPIC_API_KEY": "none"}
    for language, title, code in examples(page):
        if title:
            (project.root / title).parent.mkdir(parents=True, exist_ok=True)
            (project.root / title).write_text(code)
            continue
        script = re.sub(
            r"^(.*?)\s+# exit (\d+)\b.*$", r"code=0; \1 || code=$?; test $code = \2", code, flags=re.MULTILINE
        )
        command = ["bash", "-ec", script] if language == "sh" else [sys.executable, "-c", code]
        done = subprocess.run(
            command, cwd=project.root, env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL
        )
        assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", page.read_text())):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    assert [page.name for page in PAGES[2:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []
