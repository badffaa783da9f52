"""Tell a model about a task's skills. A skill is a folder with a SKILL.md, which the model reads when it needs to."""

import posixpath
import re
from shlex import quote

from trialkit.errors import OutsideError
from trialkit.sandbox.sandbox import Sandbox

_FRONT_MATTER = re.compile(r"\A\ufeff?\s*---[ \t]*\r?\n(.*?)^---", re.DOTALL | re.MULTILINE)
_INTRODUCTION = "You have these skills. If one fits the task, first read its file and follow it."
_LIST_SECONDS = 30


async def describe_skills(sandbox: Sandbox, folder: str) -> str:
    """Return the part of a system prompt that lists the skills in `folder`. It is the task's error if it has none."""
    prefix = quote(sandbox.command_path(folder))
    command = f'for file in {prefix}/SKILL.md {prefix}/*/SKILL.md; do [ ! -f "$file" ] || echo "$file"; done'
    listing = await sandbox.run(command, _LIST_SECONDS)
    paths = sorted(listing.output.splitlines())
    if not listing or not paths:
        raise OutsideError(
            "task",
            f"its skills_dir is {folder}, but the sandbox has no {folder}/NAME/SKILL.md: copy them into the image",
        )

    lines = [_INTRODUCTION]
    for path in paths:
        try:
            fields = _read_front_matter(await sandbox.read(path))
        except OSError as error:
            raise OutsideError("task", f"the agent cannot read the skill {path}: {error.strerror}") from None
        name = fields.get("name") or posixpath.basename(posixpath.dirname(path))
        description = " ".join(str(fields.get("description") or "").split())
        lines.append(f"- {name} ({path}): {description}".removesuffix(": "))
    return "\n".join(lines)


def _read_front_matter(text: str) -> dict[str, object]:
    # Most tasks have no skills, so they do not pay for these imports.
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    match = _FRONT_MATTER.match(text)
    if match is None:
        return {}
    try:
        fields = YAML(typ="base").load(match[1])
    except YAMLError:
        # People often write a description with a colon in it, which YAML does not allow without quotes.
        return dict(re.findall(r"^(name|description):\s*(.*?)\s*$", match[1], re.MULTILINE))
    return fields if isinstance(fields, dict) else {}
