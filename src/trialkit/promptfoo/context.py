"""What the readers of a config share, and what an assertion is given when a trial is scored."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trialkit.promptfoo.positions import ConfigDict
from trialkit.promptfoo.problems import Problems
from trialkit.promptfoo.provider_protocol import Provider, ProviderResponse


@dataclass(frozen=True)
class LoadContext:
    """What every part of a config needs while it is read."""

    folder: Path
    """The config's folder, which `file://` paths start from."""
    problems: Problems
    env: dict[str, str]
    """The environment's variables, overridden by the config's `env`. Templates see this as `env`."""
    files: set[Path]
    """The files that the config refers to. Add each one that can affect a result, so that a change is noticed."""
    configured_env: dict[str, str] = field(default_factory=dict)
    """Only the variables that the config's `env` sets. A provider's script gets them in its options."""
    secrets: set[str] = field(default_factory=set)
    """The keys that the config holds. They are masked in all that a run stores."""
    providers: dict[str, Provider] = field(default_factory=dict)
    """The config's providers by id and by label, since an assertion may name one of them as its judge."""
    graders: dict[str, tuple[Provider, set[Path]]] = field(default_factory=dict)
    """The judges that have been loaded, by how they are written, each with the files that it uses."""
    script_files: dict[Path, set[Path]] = field(default_factory=dict)
    """The scripts that have been loaded, each with its own file and those that it imports."""


@dataclass(frozen=True)
class AssertionContext:
    """One answer to one test. A rescore builds the same context from the stored trial."""

    output: Any
    """The answer, after the provider's and the test's transforms."""
    prompt: str
    """The rendered prompt."""
    vars: dict[str, Any]
    """The test's variables, with files read and templates rendered."""
    test: ConfigDict
    """The test, merged with `defaultTest`. It always has "vars", "assert", "options" and "metadata"."""
    provider: Provider
    response: ProviderResponse
    """The provider's response. Its `output` is the answer after the provider's transform, but before the test's."""
