"""A provider as a config defines it, and the checks on its options that all providers share."""

from collections.abc import Collection
from dataclasses import dataclass

from trialkit.promptfoo.context import LoadContext
from trialkit.promptfoo.documents.files import is_file_reference, load_references
from trialkit.promptfoo.positions import ConfigDict, Position, map_strings
from trialkit.promptfoo.scripts.loading import call_while_loading, is_script_reference, load_script
from trialkit.promptfoo.scripts.process import ScriptError
from trialkit.promptfoo.templates.rendering import check_strings

UNSUPPORTED_OPTIONS = {
    *("mcp", "functionToolCallbacks", "linkedTargetId", "background", "modalities", "audio", "dataSources"),
    *("azureClientId", "azureClientSecret", "azureTenantId", "azureAuthorityHost", "azureTokenScope"),
    *("session", "sessionParser", "signatureAuth", "tls", "multipart", "transformToolsFormat", "tokenEstimation"),
    *("access_programs", "webhook_url", "working_dir", "workspace", "vertexai", "isClaudeOpus47OrLater"),
}
"""Options that promptfoo acts on, and trialkit cannot."""

_TEMPLATE_OPTIONS = ("tools", "functions", "response_format", "output_format", "responseSchema", "systemInstruction")
"""Options that may be kept in a file, and may use a test's variables."""


@dataclass(frozen=True)
class ProviderDefinition:
    """One provider, in whichever of its several forms it was written."""

    path: str
    """What chooses the kind of provider and its model, such as "openai:chat:gpt-5-mini"."""
    id: str
    label: str
    config: ConfigDict
    position: Position
    context: LoadContext
    """Its `env` includes the provider's own."""

    def check_options(self, known: Collection[str]) -> None:
        for key in self.config:
            if key in UNSUPPORTED_OPTIONS and self.config[key]:
                self.context.problems.unsupported(self.config.position_of(key), f'the option "{key}"')
            elif key not in known and key not in UNSUPPORTED_OPTIONS:
                self.context.problems.warn_of_ignored_key(self.config, key, known, f"the config of {self.path}")

    def read_env(self, *names: str) -> str:
        """Return the first of these variables that is set, or else "". The config's `env` is tried first."""
        for name in sorted(names, key=lambda name: name not in self.context.configured_env):
            if value := self.context.env.get(name, "").strip():
                return value
        return ""


def load_option_files(options: ConfigDict, context: LoadContext) -> ConfigDict:
    """Return a model's options with the tools and schemas that they keep in files, or have a script build."""
    loaded = ConfigDict(options.position, options)
    for key in _TEMPLATE_OPTIONS:
        if key not in options:
            continue
        position = options.position_of(key)
        value = load_references(options[key], position, context)
        value = load_references(value, position, context)  # A response format's file may name a schema's file.
        value = map_strings(value, lambda text, where: _run_if_script(text, where, context), position)
        if key == "tools" and isinstance(value, list) and all(isinstance(item, list) for item in value):
            value = [tool for tools in value for tool in tools]
        check_strings(value, position, context.problems)
        loaded[key] = value
    return loaded


def _run_if_script(text: str, position: Position, context: LoadContext) -> object:
    if not is_file_reference(text) or not is_script_reference(text):
        return text
    script = load_script(text, position, context, python_function="get_tools")
    try:
        return call_while_loading(script) if script else None
    except ScriptError as error:
        context.problems.add(position, f"{text} failed: {error}")
        return None
