"""The list of formats that `trialkit import` can read, apart from trialkit's own bundles."""

from trialkit.formats.importers.atif import AtifImporter
from trialkit.formats.importers.inspect_logs import InspectImporter
from trialkit.formats.importers.promptfoo import PromptfooImporter
from trialkit.formats.importers.protocol import Importer
from trialkit.formats.importers.source import ImportSource
from trialkit.formats.importers.tables import TableImporter
from trialkit.formats.importers.traces.chat_logs import ChatLogImporter
from trialkit.formats.importers.traces.langfuse import LangfuseImporter
from trialkit.formats.importers.traces.langsmith import LangSmithImporter
from trialkit.formats.importers.traces.otlp import OtlpImporter

# The first importer that matches a file reads it, so the order matters:
# 1. Formats that are recognised from the start of a file come first, so that their files are never loaded whole.
# 2. Formats that are recognised by parsing a whole JSON document come next.
# 3. Tables come last, because they match any file with a dataset's extension, including .json and .jsonl.
IMPORTERS: list[Importer] = [
    OtlpImporter(),
    LangSmithImporter(),
    LangfuseImporter(),
    ChatLogImporter(),
    InspectImporter(),
    PromptfooImporter(),
    AtifImporter(),
    TableImporter(),
]


def find_importer(source: ImportSource) -> Importer | None:
    """Return the first importer that recognises the source."""
    for importer in IMPORTERS:
        if importer.matches(source):
            return importer
    return None


def describe_known_formats() -> str:
    """List the formats and their extensions, for an error message."""
    descriptions = [f"{importer.description} ({', '.join(importer.extensions)})" for importer in IMPORTERS]
    return ", ".join(descriptions)
