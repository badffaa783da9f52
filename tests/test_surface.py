"""What users may rely on for ever stands in surface.txt, so that it never changes by accident.

Add freely; remove or rename nothing. To refresh the file: .venv/bin/python tests/test_surface.py
"""

import inspect
from pathlib import Path
from unittest.mock import Mock

import msgspec

import trialkit as tk
from trialkit import builtin
from trialkit.api.run_result import RunResult
from trialkit.cli.app import build
from trialkit.config.settings import Settings
from trialkit.evals.definition import Eval
from trialkit.evals.trial_view import TrialView
from trialkit.models.client import Model, Reply
from trialkit.records.run_summaries import RunSummary

PIN = Path(__file__).with_name("surface.txt")
HANDED_OUT = {"eval": Eval, "run": RunResult, "trial": TrialView, "model": Model, "reply": Reply}
"""Objects that users get and never make."""
ONLY = {Eval: ["score", "manual", "aggregate"], tk.Sandbox: ["run", "read", "read_bytes", "write", "remove", "workdir"]}
"""The harness uses the rest of these classes, and may change it."""
PINNED_HEADINGS = {
    "RunSummary": "Summary",
    "VariantSummary": "Tally",
    "ThresholdCheck": "Gate",
    "FailureCause": "Cause",
    "FailureExample": "Example",
    "RankingEntry": "Entrant",
    "CaseResult": "Outcome",
    "UnpairedVariant": "Unpaired",
    "OutputOptions": "Column",
    "ModelAlias": "Alias",
}
"""The names of record classes are not public. A renamed one keeps its heading, so that no line leaves the pin."""


def called(function):
    """Its parameters, without their annotations, which may be reworded."""
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return str(inspect.Signature([each for each in parameters if each.name != "self"])).replace("(/, ", "(")


def members(prefix, kind):
    own = {name for base in kind.__mro__ if base.__module__.startswith("trialkit") for name in vars(base)}
    own |= set(vars(kind(Mock())) if kind is TrialView else getattr(kind, "__annotations__", ()))
    for name in sorted(ONLY.get(kind, own)):
        if not name.startswith("_"):
            member = getattr(kind, name, None)
            yield f"{prefix}.{name}{called(member) if inspect.isfunction(member) else ''}"


def names(prefix, module):
    for name in sorted(module.__all__):
        value, path = getattr(module, name), f"{prefix}.{name}"
        if inspect.ismodule(value):
            yield from names(path, value)
        elif inspect.isclass(value):
            yield from [path, *members(path, value)]
        else:
            yield path + called(value)


def keys(kind, seen):
    """Those of a record, and of each record inside it."""
    if isinstance(kind, msgspec.inspect.StructType):
        if kind.cls not in seen:
            seen.add(kind.cls)
            heading = PINNED_HEADINGS.get(kind.cls.__name__, kind.cls.__name__)
            yield f"{heading}: {' '.join(f.encode_name for f in kind.fields if f.name != 'given')}"
            yield from (line for field in kind.fields for line in keys(field.type, seen))
        return
    inner = [getattr(kind, name) for name in ("type", "item_type", "value_type") if hasattr(kind, name)]
    yield from (line for each in (*inner, *getattr(kind, "types", ())) for line in keys(each, seen))


def commands(prefix, app):
    for name in sorted(name for name in app if name[0] not in "-_"):
        command, path = app[name], f"{prefix} {name}"
        arguments = command.assemble_argument_collection() if command.default_command else []
        spelt = [[each for each in one.names if not each.startswith("--empty-")] for one in arguments if one.show]
        yield " ".join([path, *(each[0] for each in spelt if each[0][0] != "-")])
        yield from sorted(f"{path} {' '.join(each)}" for each in spelt if each[0][0] == "-")
        yield from commands(path, command)


def surface():
    sections = {
        "Names": names("tk", tk),
        "Names for copies of the standard benchmarks": names("trialkit.builtin", builtin),
        "Objects": [line for name, kind in HANDED_OUT.items() for line in members(name, kind)],
        "Keys of run --json and compare --json": keys(msgspec.inspect.type_info(RunSummary), set()),
        "Keys of the config": keys(msgspec.inspect.type_info(Settings), set()),
        "Commands": commands("trialkit", build()),
    }
    return "\n".join(f"# {title}\n" + "".join(f"{line}\n" for line in lines) for title, lines in sections.items())


def test_the_public_surface_is_the_pinned_one():
    assert surface().splitlines() == PIN.read_text().splitlines(), "if that is meant: python tests/test_surface.py"


if __name__ == "__main__":
    PIN.write_text(surface())
