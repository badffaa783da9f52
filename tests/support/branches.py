"""A repository whose main branch has an app and its eval, for tests of `run --base`."""

import json

APP = """
    BROKEN = {broken}

    def double(n):
        return -1 if n in BROKEN else 2 * n
"""
EVAL = """
    import os
    import app

    @tk.eval(cases="cases.jsonl"{options})
    def doubling(n):
        if log := os.environ.get("CALLS"):
            with open(log, "a") as file:
                file.write("base\\n" if "trialkit-base-" in app.__file__ else "head\\n")
        return app.double(n)

    @doubling.score
    def correct(output, n):
        return {scorer}
"""


def write_app(project, broken=(), name="app.py"):
    project.write(name, APP.format(broken=list(broken)))


def write_eval(project, options="", scorer="output == 2 * n", name="demo_eval.py"):
    project.eval(EVAL.format(options=options, scorer=scorer), name)


def write_cases(project, numbers, name="cases.jsonl"):
    project.write(name, "".join(json.dumps({"id": f"c{n}", "n": n}) + "\n" for n in numbers))


def branch_off(project):
    """Commit what is there as main, and go on in a new branch."""
    project.write(".gitignore", "__pycache__/\n.env\n.venv\nbuild\n*.egg-info\ngenerated*\n")
    project.commit("main")
    project.git("switch", "-c", "change")


def start(project, cases=12, broken=()):
    write_app(project, broken)
    write_eval(project)
    write_cases(project, range(cases))
    project.env["CALLS"] = str(project.root.parent / "calls")
    branch_off(project)


def calls(project):
    """How often each side's function has run since this was last asked."""
    log = project.root.parent / "calls"
    sides = log.read_text().split() if log.exists() else []
    log.unlink(missing_ok=True)
    return sides.count("base"), sides.count("head")


def against_main(project, *args, code=0, **options):
    return project.run("--base", "main", *args, code=code, **options)


def pass_rate(summary):
    return next(each for each in summary["compare"]["comparisons"] if each["measure"] == "pass_rate")
