"""The manual. Each page's examples run from top to bottom in a folder of its own.

A block with a title is written to that file, a `python` block without one is run, and so is an `sh` block, where a line
that ends with `# exit N` must exit with N. Each line of a `text` block that directly follows one of those must be in
what it printed. Other blocks are only shown.
"""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest

CHECKOUT = Path(__file__).parents[1]
DOCS = CHECKOUT / "docs"
MANUAL = sorted(DOCS.glob("*.md"))
PAGES = [*sorted(CHECKOUT.glob("*.md")), *MANUAL]
BLOCK = re.compile(
    r'^(`{3,})(\w*)(?: title="([^"]+)")?\n(.*?)^\1$(?:\n\n```text\n(.*?)^```$)?', re.MULTILINE | re.DOTALL
)
AUTHOR = {f"GIT_{who}_{what}": "me@example.com" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


def examples(page):
    return [block[1:] for block in BLOCK.findall(page.read_text()) if block[2] or block[1] in ("python", "sh")]


def prose(page):
    return BLOCK.sub("", page.read_text())


@pytest.fixture(scope="module")
def reference():
    return runpy.run_path(str(DOCS / "make_reference.py"))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, project, request):
    env = os.environ | AUTHOR | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "OPENBLAS_NUM_THREADS": "1"}
    env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "-p trialkit"}  # The others take seconds to load.
    if re.search(r"openai|anthropic", "".join(code for _, _, code, _ in examples(page)), re.IGNORECASE):
        url = request.getfixturevalue("local_model")
        env |= {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url}
        env |= {"OPENAI_API_KEY": "none", "ANTHROPIC_API_KEY": "none"}
    for language, title, code, printed in examples(page):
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
        for line in printed.splitlines():
            assert " ".join(line.split()) in " ".join(done.stdout.split()), done.stdout


def test_the_reference_is_that_of_the_source(reference):
    for path, text in reference["render_pages"]().items():
        assert path.read_text() == text, f"{path.name} is out of date: run `make reference`, and read the diff"


def test_commands_that_are_only_shown_exist_with_their_flags(reference):
    flags = {
        " ".join(path): set(
            re.findall(r"--?[a-z-]+", " ".join([*reference["describe_arguments"](command), "--config --help"]))
        )
        for path, command in reference["iter_commands"](reference["build"]())
    }
    names = "|".join(sorted(flags, key=len, reverse=True))
    for page in PAGES:
        typed = re.findall(r"(?:`|^\$ )trialkit ([a-z][^`\n#|]*)", page.read_text(), re.MULTILINE)
        for line in typed + re.findall(rf"`((?:{names}) [^`\n]*)`", prose(page)):
            name = re.match(rf"({names})\b", line)
            assert name and set(re.findall(r"(?<= )--?[a-z][a-z-]*", line)) <= flags[name[1]], f"{page.name}: {line}"


def test_limits_are_those_of_the_source():
    """A row of limits.md ends with a comment that names its constants, in the order of their figures."""
    units = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "MB": 10**6}
    rows = re.findall(r"^(.*)<!-- (.*) -->", (DOCS / "limits.md").read_text(), re.MULTILINE)
    assert rows
    for row, names in rows:
        figures = re.findall(r"(\d[\d,]*(?:\.\d+)?) ?([A-Za-z]*)", row.split("|")[2])
        readings = iter({(n := float(digits.replace(",", ""))), n * units.get(unit, 1)} for digits, unit in figures)
        for name in names.split():
            value = resolve_name(f"trialkit.{name}")
            for each in value.values() if isinstance(value, dict) else [value]:
                assert any(each in reading for reading in readings), f"{name} is {value}, but limits.md says {row}"


def test_links_lead_to_pages_and_headings():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{page.name} links to {file}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (CHECKOUT / "README.md").read_text()
    assert [page.name for page in MANUAL if f"docs/{page.name}" not in readme] == []
