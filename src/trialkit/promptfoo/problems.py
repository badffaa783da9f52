"""Collects the mistakes and unsupported features of a config, so that one message can list them all."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from pathlib import Path

from trialkit.errors import LoadError, did_you_mean
from trialkit.promptfoo.positions import ConfigDict, Position

MAX_LISTED_PROBLEMS = 100
MAX_LISTED_PLACES = 20

_TYPE_NAMES = {
    str: "text",
    int: "a number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "a mapping",
}


class Problems:
    """Everything that stops a config from running. A reader adds what it finds, and carries on."""

    def __init__(self) -> None:
        self._found: set[tuple[Position, str]] = set()
        self._warnings: set[tuple[Position, str]] = set()

    def add(self, position: Position, message: str) -> None:
        """Note a mistake. Adding it again has no effect, so shared parts of a config may be checked many times."""
        self._found.add((position, message))

    def unsupported(self, position: Position, feature: str, advice: str = "") -> None:
        """Note a feature of promptfoo that trialkit lacks, such as 'the assertion type "moderation"'."""
        message = f"{feature} is not supported"
        if advice:
            message += f". {advice}"
        self.add(position, message)

    def check_keys(self, mapping: ConfigDict, allowed: Collection[str], owner: str) -> None:
        """Note each key that is not allowed. `owner` names the mapping, as in "a test"."""
        for key in mapping:
            if key not in allowed:
                advice = did_you_mean(key, allowed).strip()
                self.unsupported(mapping.position_of(key), f'"{key}" in {owner}', advice)

    def warn(self, position: Position, message: str) -> None:
        """Note something that the user should know, and that does not stop the run."""
        self._warnings.add((position, message))

    def warn_of_ignored_key(self, mapping: ConfigDict, key: str, known: Collection[str], owner: str) -> None:
        """Note a key that promptfoo ignores too, so that results are the same without it."""
        message = f'"{key}" in {owner} has no effect, here or in promptfoo.{did_you_mean(key, known)}'
        self.warn(mapping.position_of(key), message)

    def drop_wrong_types(self, mapping: ConfigDict, types: Mapping[str, tuple[type, ...]]) -> None:
        """Note and remove the values that have the wrong type, so that reading can go on. Remove nulls too."""
        for key, allowed in types.items():
            value = mapping.get(key)
            if value is None:
                mapping.pop(key, None)
            elif not isinstance(value, allowed):
                wanted = " or ".join(dict.fromkeys(_TYPE_NAMES[kind] for kind in allowed))
                self.add(mapping.position_of(key), f'"{key}" must be {wanted}')
                del mapping[key]

    def list_warnings(self) -> list[str]:
        """Return each warning once, at the first place where it applies."""
        first_positions: dict[str, Position] = {}
        for position, message in sorted(self._warnings):
            first_positions.setdefault(message, position)
        return [f"{position}: {message}" for message, position in first_positions.items()]

    @property
    def count(self) -> int:
        return len(self._found)

    def raise_if_any(self, mask: Callable[[str], str] = str) -> None:
        """Raise LoadError with every problem. `mask` hides the keys that a message may quote."""
        if not self._found:
            return
        # One mistake may be in every test, and must not crowd out the others.
        places: dict[tuple[Path, str], list[Position]] = defaultdict(list)
        for position, message in sorted(self._found):
            places[position.file, message].append(position)
        lines = [_describe(mask(message), positions) for (_, message), positions in places.items()]
        if len(lines) == 1:
            raise LoadError(lines[0])
        heading = f"this config has {len(lines)} problems, so nothing was run:"
        if len(lines) > MAX_LISTED_PROBLEMS:
            lines[MAX_LISTED_PROBLEMS:] = [f"and {len(lines) - MAX_LISTED_PROBLEMS} more"]
        raise LoadError("\n  ".join([heading, *lines]))


def _describe(message: str, positions: list[Position]) -> str:
    first, *others = positions
    if not others:
        return f"{first}: {message}"
    lines = ", ".join(str(position.line) for position in others[: MAX_LISTED_PLACES - 1])
    if len(positions) > MAX_LISTED_PLACES:
        lines += f" and {len(positions) - MAX_LISTED_PLACES:,} more"
    noun = "line" if len(others) == 1 else "lines"
    return f"{first}: {message} (also on {noun} {lines})"


def suggest_key(key: str, known: Collection[str]) -> str:
    """Return a sentence if a key is so like a known one that it must be a typo, or else ""."""
    by_lower_case = {name.lower(): name for name in known}
    close = get_close_matches(key.lower(), by_lower_case, n=1, cutoff=0.75)
    return f'Did you mean "{by_lower_case[close[0]]}"?' if close else ""
