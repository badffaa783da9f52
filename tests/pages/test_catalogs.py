"""The dashboard's lists of evals, workspace files and judges."""

import re
import urllib.request
from urllib.parse import urlencode

from support.project import until

EVALS = """
@tk.eval(
    cases=[{"id": "a"}, {"id": "b"}],
    sandbox={"backend": "folder", "files": lambda case: {"shared.txt": "", f"src/{case['id']}.py": ""}},
)
def edits(sandbox):
    return "done"

@edits.score
async def polite(output):
    return await tk.scorers.rubric(output, "It says <please>.", model="openai/gpt-5-mini")

@tk.eval(name="renamed", suite="later")
def waits(): ...
"""


def test_the_catalogs_show_unrun_evals_workspace_files_and_rubrics(project, provider):
    provider.answer = lambda seen: '{"reason": "fine", "verdict": "pass"}'
    project.eval(EVALS)
    project.run("-k", "edits")
    project.eval("open('imported', 'w')\nfor n in 'xy':\n    tk.eval(lambda: None, name=n)", "loop_eval.py")
    url = project.start("view", "--port", "0").stdout.readline().strip().rstrip("/")

    def read(path, form=None):
        request = urllib.request.Request(url + path, form and urlencode(form).encode(), {"Origin": url})
        return urllib.request.urlopen(request).read().decode()

    evals = read("/evals")
    assert evals.count("never run") == 2 and "renamed" in evals and "loop_eval.py" in evals
    assert not (project.root / "imported").exists()
    dataset = read(re.search(r'href="(/datasets/\w+)"', read("/datasets"))[1])
    assert re.findall(r"<code>(\S+\.(?:py|txt))</code>", dataset) == [
        "shared.txt",
        "src/a.py",
        "shared.txt",
        "src/b.py",
    ]
    judges = read("/judges")
    assert "It says &lt;please&gt;." in judges and "gpt-5-mini" in judges

    read("/start", {"eval": "renamed"})
    until(lambda: read("/evals").count("never run") == 1)
