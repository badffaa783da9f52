"""Make the samples of stored data that a release leaves behind.

Run it with the Python of an environment in which that release is installed:

    PYTHONPATH=tests RELEASE/.venv/bin/python -m compatibility.make_samples tests/compatibility/samples/COMMIT

Each sample is a whole project in a ZIP archive. A sample is never made again or edited once it is committed.
"""

import os
import shutil
import sys
from pathlib import Path

from support.benchmarks import MODEL, greeting, solver
from support.project import Project, until
from support.provider import Provider

# A benchmark stores the absolute paths of its tasks, so the tests unpack it in the same place.
SAMPLES_HOME = Path("/tmp/trialkit-release-samples")

STORE_EVAL = '''
    import os
    import time

    CASES = [{"id": f"q{n}", "n": n} for n in range(8)]


    @tk.eval(cases=CASES, fail_under=0.5)
    def squares(n):
        """Square a number, and get every fourth one wrong."""
        if n == 5 and os.environ.get("HANG"):
            time.sleep(600)
        with tk.span("multiply", kind="tool"):
            tk.metric("size", n)
        return n * n + (n % 4 == 0)


    @squares.score
    def correct(output, n):
        """Is the answer right?"""
        return tk.scorers.number(output, n * n)


    squares.manual("style", "How well does it read?", kind="stars", required=False)
'''

CACHE_EVAL = """
    import anthropic
    import openai

    MODEL = "gpt-4o-mini"


    @tk.cached
    def search(query: str) -> list[str]:
        with open("searches.log", "a") as log:
            log.write(query)
        return [f"A passage about: {query}"]


    @tk.eval(cases=[{"id": "norway", "question": "What is the capital of Norway?"}])
    async def answers(question):
        passage = search(question)[0]
        messages = [{"role": "user", "content": f"{passage} {question}"}]
        whole = openai.OpenAI().chat.completions.create(model=MODEL, messages=messages)
        chunks = openai.OpenAI().chat.completions.create(model=MODEL, messages=messages, stream=True)
        claude = await anthropic.AsyncAnthropic().messages.create(
            model="claude-haiku-4-5", messages=messages, max_tokens=20
        )
        direct = await tk.model(f"openai/{MODEL}").chat(question)
        return {
            "whole": whole.choices[0].message.content,
            "streamed": "".join(chunk.choices[0].delta.content or "" for chunk in chunks),
            "claude": claude.content[0].text,
            "direct": direct.text,
        }


    @answers.score
    def same_answer(output):
        return set(output.values()) == {"It is Oslo."}


    @answers.score
    async def rubric(output, question):
        return await tk.scorers.rubric(output["whole"], "Names a city.", model=f"openai/{MODEL}", question=question)


    @answers.score
    async def correctness(output, question):
        return await tk.scorers.correctness(output["whole"], "Oslo", model=f"openai/{MODEL}", question=question)


    @answers.score
    async def faithfulness(output):
        return await tk.scorers.faithfulness(output["whole"], "The capital is Oslo.", model=f"openai/{MODEL}")
"""


def make_store(project):
    """A finished run with manual grades, and then a run that is killed after five of its eight trials."""
    project.eval(STORE_EVAL, "squares_eval.py")
    project.cli("run", code=0)
    project.cli("grade", "--case", "q4", "correct=pass", "style=4", "--note", "Close enough.", code=0)
    project.cli("grade", "--case", "q1", "style=2", code=0)
    kill_after(project, 5, "run", "-j", 1, env={"HANG": "1"})


def make_benchmark(project):
    """A finished benchmark with its recordings, and then one that is killed after the first of its two tasks."""
    provider = Provider()
    provider.answer = solver()
    project.env = provider.env
    greeting(project.root / "tasks/a")
    greeting(project.root / "tasks/b")
    project.cli("bench", "tasks", "--model", MODEL, "--cache", "use", code=0)
    project.write("base_url.txt", provider.url)

    provider.answer = lambda seen: solver("sleep 600" if "(b)" in str(seen.body) else "true")(seen)
    kill_after(project, 1, "bench", "tasks", "--model", MODEL, "-j", 1)
    provider.stop()


def make_cache(project):
    """Recordings of SDK calls, of `tk.model`, of judges and of a `tk.cached` function."""
    provider = Provider()
    provider.answer = answer_or_judge
    project.env = provider.env
    project.write("trialkit.toml", 'cache_dir = "recordings"')
    project.eval(CACHE_EVAL, "answers_eval.py")
    project.cli("run", "--cache", "use", code=0)
    project.write("base_url.txt", provider.url)
    (project.root / "searches.log").unlink()
    provider.stop()


def answer_or_judge(seen):
    if "response_format" in seen.body:
        return '{"reason": "It says Oslo.", "verdict": "pass"}'
    return "It is Oslo."


def kill_after(project, trials, *arguments, **options):
    """Start a second run, and kill it once it has stored this many trials."""

    def is_far_enough():
        runs = project.cli("runs", "--format", "jsonl").stdout.splitlines()
        stored = project.cli("trials", "--format", "jsonl").stdout.splitlines()
        return len(runs) == 2 and len(stored) == trials

    process = project.start(*arguments, **options)
    until(is_far_enough)
    process.kill()
    process.wait()


def main(destination):
    os.environ["DOCKER_HOST"] = os.environ["CONTAINER_HOST"] = f"unix://{SAMPLES_HOME}/no-engine.sock"
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    for name, make in [("store", make_store), ("benchmark", make_benchmark), ("cache", make_cache)]:
        root = SAMPLES_HOME / name
        shutil.rmtree(root, ignore_errors=True)
        root.mkdir(parents=True)
        make(Project(root))
        shutil.make_archive(str(destination / name), "zip", root)
    shutil.rmtree(SAMPLES_HOME)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
