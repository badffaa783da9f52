"""Builds providers from the several ways in which a config can write them."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

from trialkit.promptfoo.context import LoadContext
from trialkit.promptfoo.documents.files import (
    DOCUMENT_SUFFIXES,
    find_files,
    is_file_reference,
    load_references,
    read_document,
)
from trialkit.promptfoo.environment import extend_env, render_env_in
from trialkit.promptfoo.js_values import stringify
from trialkit.promptfoo.positions import ConfigDict, Position, list_items
from trialkit.promptfoo.provider_protocol import Provider
from trialkit.promptfoo.providers.default_graders import choose_default_graders
from trialkit.promptfoo.providers.definition import ProviderDefinition
from trialkit.promptfoo.providers.registry import create_provider
from trialkit.promptfoo.secrets import find_secrets
from trialkit.promptfoo.transforms import Transform, load_transform

GraderKind = Literal["text", "embedding"]

_KEY_TYPES: dict[str, tuple[type, ...]] = {
    "id": (str,),
    "label": (str, int, float),
    "config": (dict,),
    "env": (dict,),
    "prompts": (list,),
    "transform": (str,),
    "delay": (int, float),
}
_GRADER_KINDS = {"text", "embedding", "classification", "moderation"}


@dataclass(frozen=True)
class Target:
    """A provider whose answers are tested, with what the config does around each call to it."""

    provider: Provider
    written: ConfigDict
    transform: Transform | None

    @property
    def delay_ms(self) -> float | None:
        return self.written.get("delay")

    @property
    def allowed_prompts(self) -> list[Any] | None:
        return self.written.get("prompts")


def load_targets(written: Any, position: Position, context: LoadContext) -> list[Target]:
    """Return the providers of a list, or of a single entry. Those that have problems are left out."""
    targets = []
    for item, item_position in list_items(written, position):
        for entry, entry_position in _read_if_file(item, item_position, context):
            target = _load_target(entry, entry_position, context)
            if target:
                targets.append(target)
    return targets


def load_grader(written: Any, position: Position, context: LoadContext, kind: GraderKind = "text") -> Provider | None:
    """Return the provider for a model-graded assertion, or None after noting a problem.

    `written` is the `provider` of the assertion, or of the test's options. If it is None, the result is
    promptfoo's default for the keys in the environment.
    """
    if isinstance(written, dict) and written and written.keys() <= _GRADER_KINDS:
        if not written.get(kind):
            context.problems.add(position, f'the provider needs an entry "{kind}", for an assertion that uses one')
            return None
        written = written[kind]
    if isinstance(written, str) and written in context.providers:
        return context.providers[written]
    written = written or getattr(choose_default_graders(context.env), kind)

    # Thousands of tests may share one judge.
    key = stringify(written)
    if key not in context.graders:
        own_context = replace(context, files=set())
        targets = load_targets(written, position, own_context)
        if not targets:
            return None
        if len(targets) > 1:
            context.problems.add(position, "an assertion takes one provider, and this lists several")
        context.graders[key] = (targets[0].provider, own_context.files)
    grader, files = context.graders[key]
    context.files.update(files)
    return grader


def _read_if_file(item: Any, position: Position, context: LoadContext) -> list[tuple[Any, Position]]:
    """Return the entries of a YAML or JSON file of providers, or else the item itself."""
    reference: Any = item.get("id") if isinstance(item, dict) else item
    if not is_file_reference(reference) or not reference.endswith(DOCUMENT_SUFFIXES):
        return [(item, position)]

    entries = []
    for file in find_files(reference, position, context):
        content = read_document(file, position, context)
        if not content:
            context.problems.add(position, f'"{reference}" gives no provider')
        for entry, entry_position in list_items(content, Position(file, 1)):
            entry = load_references(entry, entry_position, context)
            if isinstance(item, ConfigDict) and isinstance(entry, ConfigDict):
                entry = item.merged_with(entry)
            entries.append((entry, entry_position))
    return entries


def _load_target(entry: Any, position: Position, context: LoadContext) -> Target | None:
    path, written = _split_path_and_options(entry, position)
    context.problems.drop_wrong_types(written, _KEY_TYPES)
    if not isinstance(path, str):
        context.problems.add(position, 'a provider is text such as "openai:gpt-5-mini", or a mapping with an "id"')
        return None
    for key in written:
        if key == "inputs":
            context.problems.unsupported(written.position_of(key), '"inputs" in a provider')
        elif key not in _KEY_TYPES:
            context.problems.warn_of_ignored_key(written, key, _KEY_TYPES, "a provider, outside its config,")

    context = extend_env(context, written.get("env", {}))
    path = render_env_in(path, position, context)
    written = render_env_in(written, position, context)
    context.secrets.update(find_secrets([path, written]))
    definition = ProviderDefinition(
        path,
        id=written.get("id") or _shorten_path(path),
        label=str(written.get("label", "")),
        config=written.get("config") or ConfigDict(position),
        position=position,
        context=context,
    )
    transform = load_transform(written.get("transform"), written.position_of("transform"), context)
    provider = create_provider(definition)
    if provider is None:
        return None
    context.secrets.update(find_secrets(provider.config))  # It now has what its options keep in files.
    return Target(provider, written, transform)


def _split_path_and_options(entry: Any, position: Position) -> tuple[Any, ConfigDict]:
    """An entry is `PATH`, `{id: PATH, ...options}` or `{PATH: options}`."""
    if not isinstance(entry, ConfigDict):
        return entry, ConfigDict(position)
    if "id" not in entry and len(entry) == 1:
        ((path, options),) = entry.items()
        if path not in _KEY_TYPES and isinstance(options, ConfigDict):
            return path, ConfigDict(options.position, {"id": path}).merged_with(options)
    return entry.get("id"), ConfigDict(entry.position, entry)


def _shorten_path(path: str) -> str:
    """Return the id that promptfoo gives to a provider which is written as a bare path."""
    if script := re.fullmatch(r"(?:file://|python:)(?:\./)?(?P<file>.+\.py)(:(?P<function>[\w.]+))?", path):
        return f"python:{script['file']}:{script['function'] or 'default'}"
    prefix, _, rest = path.partition(":")
    api, _, model = rest.partition(":")
    if prefix == "ollama" and api not in ("chat", "completion", "embedding", "embeddings"):
        return f"ollama:completion:{rest}"
    if prefix == "litellm" and api == "chat":
        return f"litellm:{model}"
    if prefix in ("openai", "anthropic", "azure") and api in ("chat", "responses", "completion", "messages") and model:
        return f"{prefix}:{model}"
    return path
