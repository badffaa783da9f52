"""A project whose runs are worth comparing: four variants of one long model name, and an app in several commits."""

from types import SimpleNamespace

from support.provider import Say

MODEL = "openrouter/meta-llama/Llama-4-Maverick-17B-128E-Instruct-with-a-long-name"
SIZES = ("tiny", "small", "medium", "large")
CASES = 130

MODELS_EVAL = f"""
SIZES = {SIZES!r}

@tk.eval(cases=[{{"id": n, "question": f"What is {{n}} plus 0?"}} for n in range({CASES})], fail_under=0,
         matrix={{"model": [f"{MODEL}-{{size}}-FP8" for size in SIZES]}})
def models(id, model):
    size = model.split("-")[-2]
    return f"{{size}} says {{id + (id % (2 + SIZES.index(size)) == 0)}}"
models.score(lambda output, id: output.endswith(f" {{id}}"), name="correct")
"""

ESSAY_EVAL = f"""
import app

@tk.eval(cases=[{{"id": n}} for n in range({CASES})], fail_under=0)
async def essay(id):
    if id == 0:
        await tk.model("openai/small").chat("Write an essay.", system=app.PROMPT)
    filler = " ".join(f"word{{n}}" for n in range(330))
    return f"{{filler}} the answer is {{'wrong' if id in app.WRONG else 'right'}} {{filler}}"
essay.score(lambda output: "is right" in output, name="correct")
"""

OTHER_EVALS = """
import asyncio, os, time

@tk.eval(cases=[{"id": "a", "word": "hello"}], matrix={"style": ["upper", "title"]})
async def shout(word, style):
    if word == "locked":
        return (await tk.model("openai/small").chat(word)).text
    while word == "slow" and os.path.exists("hold"):
        await asyncio.sleep(0.02)
    return getattr(word, style)()
shout.score(lambda output: bool(output), name="said")

@tk.eval(cases=[{"id": n} for n in range(2)])
def held(id):
    open(f"began-{id}", "w").close()
    while not os.path.exists(f"go-{id}") and os.path.exists("hold"):
        time.sleep(0.02)
"""


def passes(size, case):
    return case % (2 + SIZES.index(size)) != 0


def build(project, provider):
    """On its branch, `essay` breaks 60 cases and fixes 55."""
    provider.answer = lambda seen: Say("Fine.")
    project.env |= provider.env
    project.write("trialkit.toml", "")
    project.write(".gitignore", "__pycache__\ngo-*\nbegan-*\nhold")
    project.eval(MODELS_EVAL, "models_eval.py")
    project.eval(ESSAY_EVAL, "essay_eval.py")
    project.eval(OTHER_EVALS, "other_eval.py")
    project.write("app.py", "PROMPT = 'You are a careful writer.'\nWRONG = range(70, 125)")
    main_commit = project.commit("Write carefully")
    main = project.run("essay_eval.py")["run"]
    models = project.run("models_eval.py")["run"]
    project.run("other_eval.py")

    project.git("checkout", "-b", "hasty")
    project.write("app.py", "PROMPT = 'You are a hasty writer.'\nWRONG = range(60)")
    project.commit("Write hastily")
    limited = project.run("essay_eval.py", "--limit", 3, code=None)["run"]
    hasty = project.run("essay_eval.py")["run"]
    gated = project.run("essay_eval.py", "--base", "main", "--fail-on", "regression", code=1)["run"]
    return SimpleNamespace(main_commit=main_commit, main=main, models=models, limited=limited, hasty=hasty, gated=gated)
