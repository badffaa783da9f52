"""The budget and the cache, when a run or a worker is killed."""

import os
import signal

from support.ledger import peek
from support.project import until
from support.provider import Say


def test_the_budget_counts_what_a_killed_trial_had_spent(project, provider):
    provider.answer = lambda _: Say("ok", input=10**6, output=0)
    project.write("trialkit.toml", '[models.m]\nmodel = "openai/m"\nprices = {input = 1, output = 0}')
    project.eval("""
        import asyncio, os
        @tk.eval(cases=[{"id": n} for n in range(12)])
        async def demo(id):
            await tk.model("m").chat(str(id))
            if id == 3 and "HANG" in os.environ:
                await asyncio.sleep(999)
    """)
    run = project.start("run", "-j", "1", "--budget", "6", "--cache", "off", env={"HANG": "1"})
    until(lambda: len(provider.requests) == 4 and '"case":"2"' in logged(project))
    run.kill()
    run.wait()
    assert len(peek(project.root / ".trialkit")[1]) == 3
    (result,) = project.run("--resume", code=3)["results"]
    assert (result["counts"]["passed"], result["cost"]["usd"], len(provider.requests)) == (5, 5, 6)


def logged(project):
    return "".join(file.read_text() for file in project.root.glob(".trialkit/runs/*/events.jsonl"))


def test_a_killed_workers_call_holds_neither_its_cache_entry_nor_the_budget(project, provider):
    provider.script(Say("never", delay=999))
    project.write("trialkit.toml", '[models.m]\nmodel = "openai/m"\nconcurrency = 1\nprices = {input = 1, output = 1}')
    project.eval("""
        import os
        @tk.eval()
        async def demo():
            with open("pid", "w") as file:
                print(os.getpid(), file=file)
            assert (await tk.model("m").chat("hello")).text == "ok"
    """)
    run = project.start("run", "--workers", "1", "--budget", "1", "--cache", "use")
    until(lambda: provider.requests)
    os.kill(int((project.root / "pid").read_text()), signal.SIGKILL)
    assert (run.wait(60), len(provider.requests)) == (0, 2)
