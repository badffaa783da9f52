"""Transforms: the expressions and scripts that a config uses to reshape an output, a request or a response."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from trialkit.promptfoo.context import LoadContext
from trialkit.promptfoo.positions import Position
from trialkit.promptfoo.scripts.javascript import call_inline, require_node
from trialkit.promptfoo.scripts.loading import Script, load_script
from trialkit.promptfoo.scripts.process import ScriptError
from trialkit.promptfoo.scripts.property_paths import PropertyPath, parse_property_path

TransformKind = Literal["output", "vars", "response", "request", "status"]

_PARAMETERS: dict[TransformKind, list[str]] = {
    "output": ["output", "context"],  # transform and contextTransform
    "vars": ["vars", "context"],  # transformVars
    "response": ["json", "text", "context"],  # transformResponse
    "request": ["prompt", "vars", "context"],  # transformRequest
    "status": ["status"],  # validateStatus
}
_FUNCTION_EXPRESSION = re.compile(r"\(.*?\)\s*=>|function\s*\(.*?\)")


@dataclass(frozen=True)
class Transform:
    """A transform that is ready to apply."""

    kind: TransformKind
    position: Position
    folder: Path
    code: Script | PropertyPath | str
    """Text is the body of a JavaScript function."""

    async def apply(self, *arguments: Any) -> Any:
        """Take one argument for each parameter of this kind of transform. Raises ScriptError if it fails.

        A transform of an output or of variables must return something. The other kinds may return None.
        """
        try:
            result = await self._run(dict(zip(_PARAMETERS[self.kind], arguments, strict=True)))
        except ScriptError as error:
            raise ScriptError(f"{self.position}: the transform failed: {error}") from None
        if result is None and self.kind in ("output", "vars"):
            message = f"{self.position}: the transform returned nothing"
            if isinstance(self.code, str) and "return" not in self.code:
                message += ". Code with a line break needs a `return`"
            raise ScriptError(message)
        return result

    async def _run(self, arguments: dict[str, Any]) -> Any:
        if isinstance(self.code, PropertyPath):
            return self.code.evaluate(arguments)
        if isinstance(self.code, str):
            return await call_inline(self.code, arguments, self.folder)
        return await self.code.call(*arguments.values())


def load_transform(
    written: Any, position: Position, context: LoadContext, kind: TransformKind = "output"
) -> Transform | None:
    """Return the transform. Return None if the config gives none, or after noting a problem."""
    if written is None or written == "":
        return None
    if not isinstance(written, str):
        context.problems.add(position, "a transform must be JavaScript, or file:// and the path of a script")
        return None

    if written.startswith("file://"):
        script = load_script(written, position, context, python_function="get_transform")
        if script is None:
            return None
        return Transform(kind, position, context.folder, script)

    body = _write_function_body(written, kind)
    path = parse_property_path(written, _PARAMETERS[kind])
    if path is not None and body.startswith("return "):
        return Transform(kind, position, context.folder, path)
    require_node(position, context)
    return Transform(kind, position, context.folder, body)


def _write_function_body(code: str, kind: TransformKind) -> str:
    """Each kind has its own rule for telling an expression from a function or a list of statements."""
    if kind in ("output", "vars"):
        return code if "\n" in code else f"return {code}"

    code = code.strip()
    if _FUNCTION_EXPRESSION.match(code) or (kind == "status" and "=>" in code):
        return f"return ({code})({', '.join(_PARAMETERS[kind])});"
    if kind != "response" and re.search(r"\breturn\b", code):
        return code
    return f"return ({code});"
