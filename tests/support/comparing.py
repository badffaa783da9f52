"""Real runs whose trials end as a test says."""

from contextlib import contextmanager

import trialkit as tk
from trialkit.api.stored_run import StoredRun
from trialkit.errors import OutsideError


def act(letter, salt=""):
    """P passes, F fails, X raises in the app, O meets an outage, and S skips."""
    if letter == "X":
        raise KeyError("user")
    if letter == "O":
        raise OutsideError("provider", "503 overloaded")
    if letter == "S":
        tk.skip("not today")
    return letter + salt


def scripted(ends, *, name="demo", salt="", fields=lambda n: {}, **options):
    """`ends` has a letter for each case, or a word with one for each repeat. With a dict, each is a variant's."""
    variants = ends if isinstance(ends, dict) else {None: ends}
    first = next(iter(variants.values()))
    cases = [{"id": f"c{n}", "n": n} | fields(n) for n, end in enumerate(first) if end != "-"]
    if isinstance(ends, dict):

        async def system(n, trial, model):
            return act(variants[model][n][trial.repeat], salt)

        options["matrix"] = {"model": list(ends)}
    else:

        async def system(n, trial):
            return act(ends[n][trial.repeat], salt)

    made = tk.eval(cases=cases, name=name, repeats=len(first[0]), **options)(system)

    @made.score
    async def correct(output):
        return output.startswith("P")

    return made


class Lab:
    def __init__(self, root):
        root.mkdir(exist_ok=True)
        self.root, self.config = root, root / "trialkit.toml"
        self.config.touch()

    def run(self, *evals, **options):
        made = [scripted(each) if isinstance(each, str | list | dict) else each for each in evals]
        return StoredRun.from_result(tk.run(*made, config=self.config, retries=0, **options))

    def compare(self, *sides, **options):
        runs = [side if hasattr(side, "summary") else self.run(side) for side in sides]
        return tk.compare(*runs, config=self.config, **options)

    @contextmanager
    def stored(self, *sides):
        runs = [side if hasattr(side, "summary") else self.run(side) for side in sides]
        with runs[0].open_store() as store:
            yield [(store, run.record) for run in runs]


def entry(comparison, measure="pass_rate"):
    (found,) = [each for each in comparison.comparisons if each.measure == measure]
    return found
