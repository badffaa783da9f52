"""Writes the reference pages from the source: `make reference`. A test fails while they are out of date."""

import inspect
import json
import re
from pathlib import Path
from pkgutil import resolve_name
from typing import get_args

import msgspec

import trialkit as tk
from trialkit.cli.app import build
from trialkit.config.options import flag_options
from trialkit.config.settings import Settings

HERE = Path(__file__).parent
NOTICE = "<!-- Made from the source by docs/make_reference.py. Edit those, and run `make reference`. -->"

TOPICS = {
    "running": "run rescore",
    "comparing": "compare",
    "benchmarks": "bench agent",
    "history": "show runs trials",
    "review": "grade agreement",
    "cases": "add",
    "exchange": "export import",
    "cache": "cache",
    "dashboard": "view report",
    "sharing": "share fetch serve",
    "tidy": "tidy",
}
KEYS = {
    "include": "Eval files, as patterns in the form of `.gitignore`.",
    "exclude": "Files to pass over, in the same form.",
    "env": "Variables that outrank both the shell's and those of `env_files`.",
    "env_files": "Files that fill in variables that are not set.",
    "matrix": "Axes for every eval: see [the matrix](matrix.md).",
    "matrices": "Matrices by name, for `--matrix`.",
    "grading": "Axes of scorers: see [judges](judges.md).",
    "outputs": "How recorded outputs are shown: see [tracing](tracing.md).",
    "models": "Aliases, with their limits and prices: see [models](models.md).",
    "executor": "A class that decides [where jobs run](config.md#another-executor).",
    "ray_files": "Ignored files that go to [Ray's nodes](scaling.md) all the same.",
    "base_setup": "A command that prepares [base's worktree](ci.md#the-worktree).",
    "baseline_max_age": "Days for which a [baseline is reused](ci.md#reusing-a-baseline), or text such as `12h`.",
    "cache_dir": "Where [recordings](cache.md) are kept.",
    "cache_caps": "The most that each namespace of [the cache](cache.md) holds.",
    "projects": "Tables of settings, each for a [project](config.md#projects).",
    "plugins": "Functions that [change the settings](config.md#plugins-and-reporters).",
}
VARIABLES = {
    "TRIALKIT_CONFIG": "The config file, as `--config`.",
    "TRIALKIT_STORE": "The store's folder, in place of `.trialkit/` at the project's root.",
    "TRIALKIT_GIT_COMMIT TRIALKIT_GIT_BRANCH TRIALKIT_GIT_DIRTY": "A run's git state, where there is no checkout.",
    "TRIALKIT_SHARE_TO TRIALKIT_TOKEN": "The team server and its token: see [sharing](sharing.md).",
    "TRIALKIT_HEAD": "Set for `base_setup`: the root of your working tree.",
    "NO_COLOR FORCE_COLOR": "Turn colour off, or on.",
}
EXITS = {
    0: "Passed: every threshold is met, or the comparison's gate holds. A command with no verdict to give did its job.",
    1: "Failed.",
    2: "The request is wrong: a bad flag, config or dataset, a file that does not import, nothing to run.",
    3: "No [verdict](running.md#the-verdict): errors or missing trials could change it, or the job could not be done.",
    130: "Interrupted.",
    141: "Whatever read the output closed it, as `head` does.",
}
SECTIONS = {
    "Defining evals": ("evals", "eval fixture cases Matrix Score skip check require metric"),
    "Tracing": ("tracing", "span record attach log"),
    "Models and the cache": ("models", "model wait cached cached_file gateway RequestError ContextWindowError"),
    "Agents and sandboxes": ("conversations", "converse agent simulated_user checkpoint Transcript Sandbox"),
    "Runs": ("running", "run load_run compare UsageError"),
}
# What a name gives its user: what the manual calls that object, its class, and the members that are public.
OBJECTS = {
    "eval": ("e", "evals.definition:Eval", "score aggregate manual"),
    "model": ("model", "models.client:Model", "chat embed"),
    "Sandbox": ("sandbox", "sandbox.sandbox:Sandbox", "run write read read_bytes remove"),
    "load_run": ("run", "api.run_result:RunResult", "trials to_dict"),
}


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(str(cell).replace("|", r"\|") for cell in line) + " |" for line in lines)


def code(words):
    return ", ".join(f"`{word}`" for word in words)


def prose(text):
    """Help is plain text, in which Markdown would hide a `<` or a `*`."""
    parts = re.split(r"(`[^`]*`)", " ".join(text.split()))
    return "".join(part if at % 2 else re.sub(r"[<*~]", r"\\\g<0>", part) for at, part in enumerate(parts))


def summary(thing):
    return prose((inspect.getdoc(thing) or "").split("\n\n")[0])


def commands(app, path=()):
    for name in app:
        if name[0] not in "-_":
            yield (*path, name), app[name]
            yield from commands(app[name], (*path, name))


def arguments(command):
    """Each argument as it is typed, with its help."""
    rows = {}
    for each in command.assemble_argument_collection() if command.default_command else ():
        names = [name for name in each.names if not name.startswith("--empty-")]
        value = "|".join(sorted(each.get_choices() or ())) or each.parameter.metavar or "VALUE"
        typed = ", ".join(names)
        if typed.startswith("-"):
            typed += f" {value}" if bool not in (each.hint, *get_args(each.hint)) else ""
        elif each.field_info.kind is inspect.Parameter.VAR_POSITIONAL:
            typed = f"[{typed}...]"
        else:
            typed = value if each.get_choices() else typed
            typed = typed if each.required else f"[{typed}]"
        if names[0] != "--config":
            needed = " Required." * (each.required and typed.startswith("-"))
            rows[typed] = prose(re.sub(r"\[default: (.*)\]", r"Default: \1.", each.parameter.help or "")) + needed
    return rows


def command_sections():
    topics = {name: topic for topic, names in TOPICS.items() for name in names.split()}
    shown = {}
    for path, command in commands(build()):
        name, rows = " ".join(path), arguments(command)
        if below := [each[0] for each, _ in commands(command)]:
            rows = {"|".join(below): ""}
        flags = {row for row in rows.items() if row[0].startswith("-")}
        like = max(shown, key=lambda other: len(flags & shown[other]), default="")
        same = flags & shown[like] if like and len(flags & shown[like]) > 5 else set()
        shown[name] = flags - same
        see = f" See [{topics[name]}]({topics[name]}.md)." if name in topics else ""
        yield f"### {name}"
        yield f"`{' '.join(['trialkit', name, *(typed for typed in rows if not typed.startswith('-'))])}`"
        yield prose(inspect.getdoc(command.default_command) or command.help) + see
        if own := [(f"`{typed}`", help) for typed, help in rows.items() if help and (typed, help) not in same]:
            yield table(["argument", "meaning"], own)
        if same:
            yield f"As for `{like}`: {code(row[0].split()[0].rstrip(',') for row in rows.items() if row in same)}."


def setting_sections():
    defaults = msgspec.to_builtins(msgspec.structs.asdict(Settings()))
    shown = {key: "" if value in (None, [], {}) else f"`{json.dumps(value)}`" for key, value in defaults.items()}
    options = {option.name: option for option in flag_options(Settings)}
    rows = [[f"`{key}`", code(o.flags), f"`TRIALKIT_{key.upper()}`", shown[key]] for key, o in options.items()]
    yield table(["key", "flag", "variable", "default"], rows)
    yield "These have only a key:"
    keys = [key for key in [*Settings.__struct_fields__, "projects", "plugins"] if key not in (*options, "given")]
    yield table(["key", "default", "meaning"], [[f"`{key}`", shown.get(key, ""), KEYS[key]] for key in keys])


def command_line():
    yield "# Reference: commands and settings"
    yield NOTICE
    yield (
        "[Commands](#commands), [settings](#settings), [variables](#variables) and [exit codes](#exit-codes). "
        "The names under `tk` have [a page of their own](reference-python.md)."
    )
    yield "## Commands"
    yield ", ".join(f"[`{path[0]}`](#{path[0]})" for path, _ in commands(build()) if len(path) == 1) + "."
    yield (
        "Each takes `--help`, and each that reads a project takes `--config FILE`. `RUN` is an id, its start, `last`, "
        "`last~N` or, where a run is only read, a bundle. Data goes to stdout, and progress to stderr."
    )
    yield from command_sections()
    yield "## Settings"
    yield (
        "Keys go in `trialkit.toml`, or under `[tool.trialkit]`: see [config](config.md). A flag outranks a variable, "
        "which outranks an eval's own option, which outranks the file. [`run`](#run) says what each flag means. "
        "In a variable, commas separate the values of a repeatable flag."
    )
    yield from setting_sections()
    yield "## Variables"
    yield table(["variable", "meaning"], [[code(names.split()), meaning] for names, meaning in VARIABLES.items()])
    yield "Providers' keys and addresses are under [models](models.md)."
    yield "## Exit codes"
    yield table(["exit", "meaning"], EXITS.items())


def signature(name, thing):
    """Without annotations, which an editor shows, and which here would name modules that are not public."""
    if inspect.isclass(thing) and not issubclass(thing, msgspec.Struct):
        return name
    taken = [p.replace(annotation=p.empty) for p in inspect.signature(thing).parameters.values() if p.name != "self"]
    text = str(inspect.Signature(taken)).replace("<factory>", "...")
    return f"{'await ' * inspect.iscoroutinefunction(inspect.unwrap(thing))}{name}{text}"


def entry(name, thing):
    return f"- `{signature(name, thing)}`<br>\n  {summary(thing)}".removesuffix("<br>\n  ")


def entries(names):
    for name in names:
        yield entry(f"tk.{name}", getattr(tk, name))
        if name in OBJECTS:
            called, home, members = OBJECTS[name]
            for member in members.split():
                text = entry(f"{called}.{member}", getattr(resolve_name(f"trialkit.{home}"), member))
                yield "  " + text.replace("\n", "\n  ")


def python():
    placed = [name for _, names in SECTIONS.values() for name in names.split()]
    if odd := {*placed, "scorers"} ^ set(tk.__all__):
        raise LookupError(f"SECTIONS in {__file__} and trialkit.__all__ differ on {sorted(odd)}")
    yield "# Reference: Python"
    yield NOTICE
    yield (
        "These names, after `import trialkit as tk`, are public, with the attributes that the manual gives for what "
        "they return. Any other name or module may change. The package is typed, so an editor shows the annotations."
    )
    for title, (topic, names) in SECTIONS.items():
        yield f"## {title}"
        yield f"See [{topic}]({topic}.md)."
        yield "\n".join(entries(names.split()))
    yield "## Scorers"
    yield "See [scorers](scorers.md), and [judges](judges.md) for those that ask a model."
    yield "\n".join(entry(f"tk.scorers.{name}", getattr(tk.scorers, name)) for name in tk.scorers.__all__)


def pages():
    parts = {"reference.md": command_line(), "reference-python.md": python()}
    return {HERE / name: "\n\n".join(paragraphs) + "\n" for name, paragraphs in parts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
