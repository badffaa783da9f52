"""Reads a config's file, and checks its top level."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from trialkit.errors import LoadError, did_you_mean
from trialkit.evals.parameters import format_path
from trialkit.promptfoo.context import LoadContext
from trialkit.promptfoo.documents.errors import DocumentError
from trialkit.promptfoo.documents.files import read_text
from trialkit.promptfoo.documents.references import ReferenceResolver
from trialkit.promptfoo.documents.yaml_text import parse_document
from trialkit.promptfoo.environment import extend_env, is_switched_on
from trialkit.promptfoo.js_values import to_number
from trialkit.promptfoo.positions import ConfigDict, Position
from trialkit.promptfoo.problems import Problems, suggest_key
from trialkit.promptfoo.templates.rendering import render_env

_KEY_TYPES: dict[str, tuple[type, ...]] = {
    "providers": (list, str, dict),
    "targets": (list, str, dict),
    "prompts": (list, str, dict),
    "tests": (list, str, dict),
    "scenarios": (list, str),
    "defaultTest": (dict, str),
    "env": (dict,),
    "metadata": (dict,),
    "tags": (dict, list),
    "evaluateOptions": (dict,),
    "commandLineOptions": (dict,),
    "basePath": (str,),
}
_NO_EFFECT = ("description", "outputPath", "sharing", "writeLatestResults", "author", "name", "version")
_UNSUPPORTED = ("redteam", "plugins", "strategies", "extensions", "derivedMetrics", "nunjucksFilters", "tracing")
_MISPLACED_KEYS = ("assert", "asserts", "assertions", "cases", "testCases")
"""promptfoo ignores these at the top level, so the checks that their author meant would not run."""

_RUN_OPTIONS = ("repeat", "maxConcurrency", "delay", "timeoutMs")
_OPTIONS_WITH_NO_EFFECT = (
    *("cache", "showProgressBar", "progressBar", "silent", "verbose", "description", "output", "outputPath", "tags"),
    *("table", "tableCellMaxLength", "write", "share", "noShare", "watch", "interactiveProviders"),
)
_RUN_OPTION_VARIABLES = {"PROMPTFOO_DELAY_MS": "delay", "PROMPTFOO_EVAL_TIMEOUT_MS": "timeoutMs"}
_UNSUPPORTED_EVALUATE_OPTIONS = ("maxEvalTimeMs", "generateSuggestions", "suggestionsCount", "filterRange", "isRedteam")
_UNSUPPORTED_SWITCHES = (
    "PROMPTFOO_DISABLE_JSON_AUTOESCAPE",
    "PROMPTFOO_DISABLE_MULTIMEDIA_AS_BASE64",
    "PROMPTFOO_DISABLE_OBJECT_STRINGIFY",
    "PROMPTFOO_DISABLE_REF_PARSER",
    "PROMPTFOO_DISABLE_TEMPLATE_ENV_VARS",
    "PROMPTFOO_DISABLE_TEMPLATING",
    "PROMPTFOO_REQUIRE_JSON_PROMPTS",
)


class RunOptions(NamedTuple):
    """The options of `evaluateOptions` and `commandLineOptions` that apply. None means that one is not set."""

    repeats: int | None
    concurrency: int | None
    delay_ms: float | None
    timeout: float | None
    """In seconds."""
    fail_under: float | None


def read_config(file: Path) -> tuple[ConfigDict, LoadContext]:
    """Return a config with `$ref` resolved, and the context for reading its parts. Raises LoadError."""
    context = LoadContext(file.parent, Problems(), dict(os.environ), files=set())
    text = read_text(file, Position(file, 1), context)
    context.problems.raise_if_any()
    try:
        document = parse_document(text or "", file)
    except DocumentError as error:
        raise LoadError(f"{error.position}: {error}") from None

    resolver = ReferenceResolver(file, document.data, context)
    config = resolver.resolve()
    if not isinstance(config, ConfigDict) or config.keys().isdisjoint(["providers", "targets", "prompts", "redteam"]):
        raise LoadError(f'{format_path(file)} is not a promptfoo config, which has "providers", "prompts" and "tests"')
    shared_sections = resolver.used_sections | set(_find_anchored_sections(config, document.anchor_lines))
    _check_keys(config, shared_sections, context.problems)

    context = extend_env(context, config.get("env", {}))
    if "basePath" in config:
        context = replace(context, folder=(file.parent / render_env(config["basePath"], context.env)).resolve())
    for variable in _UNSUPPORTED_SWITCHES:
        if is_switched_on(context, variable):
            context.problems.unsupported(config.position_of("env"), f"the environment variable {variable}")
    return config, context


def read_run_options(config: ConfigDict, context: LoadContext) -> RunOptions:
    numbers: dict[str, float] = {}
    for variable, key in _RUN_OPTION_VARIABLES.items():
        if text := context.env.get(variable):
            numbers[key] = _read_number(text, variable, config.position_of("env"), context)
    for section in ("evaluateOptions", "commandLineOptions"):
        options = config.get(section, {})
        for key, value in options.items():
            if key in _RUN_OPTIONS:
                numbers[key] = _read_number(value, key, options.position_of(key), context)
            elif not value or key in _OPTIONS_WITH_NO_EFFECT or (section, key) == ("commandLineOptions", "grader"):
                continue
            elif section == "evaluateOptions" and key not in _UNSUPPORTED_EVALUATE_OPTIONS:
                context.problems.warn_of_ignored_key(options, key, _RUN_OPTIONS, section)
            else:
                advice = did_you_mean(key, _RUN_OPTIONS).strip()
                context.problems.unsupported(options.position_of(key), f'"{key}" in {section}', advice)

    fail_under = None
    if percent := context.env.get("PROMPTFOO_PASS_RATE_THRESHOLD"):
        fail_under = min(
            _read_number(percent, "the pass rate's threshold", config.position_of("env"), context) / 100, 1
        )
    return RunOptions(
        repeats=int(numbers.get("repeat", 0)) or None,
        concurrency=int(numbers.get("maxConcurrency", 0)) or None,
        delay_ms=numbers.get("delay") or None,
        timeout=numbers.get("timeoutMs", 0) / 1000 or None,
        fail_under=fail_under,
    )


def _read_number(value: Any, name: str, position: Position, context: LoadContext) -> float:
    number = to_number(render_env(value, context.env) if isinstance(value, str) else value)
    if not 0 <= number < 2**53:
        context.problems.add(position, f"{name} must be a number, and not a negative one")
        return 0
    return number


def _find_anchored_sections(config: ConfigDict, anchor_lines: list[int]) -> Iterator[str]:
    """Yield the top-level keys whose values define an anchor."""
    starts = sorted((config.position_of(key).line, key) for key in config)
    for line in anchor_lines:
        yield from [key for start, key in starts if start <= line][-1:]


def _holds_assertions(value: Any) -> bool:
    """Whether this is a test or a list of tests, with assertions."""
    items = value if isinstance(value, list) else [value]
    return any(isinstance(item, dict) and not item.keys().isdisjoint(["assert", "assertions"]) for item in items)


def _check_keys(config: ConfigDict, shared_sections: set[str], problems: Problems) -> None:
    """`shared_sections` hold what anchors and `$ref` use elsewhere, so they may have any name."""
    problems.drop_wrong_types(config, _KEY_TYPES)
    for key, value in config.items():
        if key in _UNSUPPORTED:
            is_off = not value or (isinstance(value, dict) and value.get("enabled") is False)
            if not is_off:
                problems.unsupported(config.position_of(key), f'"{key}"')
        elif key in _KEY_TYPES or key in _NO_EFFECT or key in shared_sections or key.startswith(("$", "x-")):
            continue
        elif suggestion := suggest_key(key, _KEY_TYPES.keys() - {"defaultTest"}):  # "defaults" is often only a note.
            problems.unsupported(config.position_of(key), f'"{key}"', suggestion)
        elif key in _MISPLACED_KEYS or _holds_assertions(value):
            problems.unsupported(config.position_of(key), f'"{key}" at the top level', 'Use "tests" or "defaultTest"')
        else:
            problems.warn_of_ignored_key(config, key, ["defaultTest"], "a config")
    if "providers" in config and "targets" in config:
        problems.add(config.position_of("targets"), '"targets" is another name for "providers". Give only one')
