"""A notebook's cells, in a real IPython kernel."""

from textwrap import dedent

import pytest
from jupyter_client.manager import start_new_kernel

SCORER = """
@asks.score
def correct(output):
    return output == EXPECTED
"""


@pytest.fixture
def run_cell(project, provider, monkeypatch):
    """Run a cell, and return its error or None."""
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):  # This keeps the user's own profile and kernels out.
        monkeypatch.setenv(name, str(project.root.parent / name))
    manager, client = start_new_kernel(startup_timeout=120, cwd=project.root)

    def run(code):
        reply = client.execute(dedent(code), reply=True, timeout=120)["content"]
        return None if reply["status"] == "ok" else f"{reply['ename']}: {reply['evalue']}"

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_a_session_in_a_notebook(run_cell, provider):
    setup = """
    import openai, trialkit as tk
    client = openai.AsyncOpenAI(api_key="dummy", max_retries=0)

    async def ask():
        reply = await client.chat.completions.create(model="m", messages=[{"role": "user", "content": "hi"}])
        return reply.choices[0].message.content

    @tk.eval(timeout=20)
    async def asks():
        with tk.span("look up", kind="tool"):
            return await ask()
    """
    cells = [
        setup,
        SCORER.replace("EXPECTED", "'no'"),
        "first = tk.run(asks, cache='off'); assert first.status == 'failed', first",
        "assert await ask() == 'ok'",  # The client outlives the run's event loop.
        SCORER.replace("EXPECTED", "'ok'"),
        "second = tk.run(asks, cache='off'); assert second, second.trials()[0]",
        "assert await ask() == 'ok'",
        "assert tk.rescore(first).trials()[0]['scores'] == {'correct': 1}",
        "[trial] = tk.load_run('last').trials()",
        "assert trial.spans.where(kind='tool').names == [trial['spans'][0]['name']] == ['look up']",
    ]
    for cell in cells:
        assert run_cell(cell) is None, cell
    assert len(provider.requests) == 4

    # Within one cell, a second scorer of the same name is a mistake, and would silently drop the first.
    assert 'already has a measure "correct"' in run_cell(SCORER + SCORER)
