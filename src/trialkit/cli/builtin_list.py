"""`trialkit run builtin:`, which lists the standard benchmarks without importing them."""

import ast
import shlex
from pathlib import Path

from trialkit.cli.terminal import console, print_json, show, table, text
from trialkit.config.eval_loaders import BUILTIN_PREFIX, files_by_alias


def print_builtin_evals(json: bool) -> None:
    files = {alias: file for alias, file in files_by_alias().items() if alias.startswith(f"{BUILTIN_PREFIX}:")}
    if json:
        rows = [
            {"name": alias, "description": _read_description(file), "file": str(file)} for alias, file in files.items()
        ]
        print_json({"benchmarks": rows})
        return

    benchmarks = table("", "", indent=True)
    for alias, file in files.items():
        benchmarks.add_row(text(alias, "bold"), text(_read_description(file)))
    example = f"{BUILTIN_PREFIX}:gsm8k"
    show(
        console(),
        "Standard benchmarks",
        benchmarks,
        "\nTo try one on 20 cases:",
        text(f"  trialkit run {example} --set model=openai/NAME --sample 20", "cyan"),
        "\nTo change one, copy its file into your project:",
    )
    print(f"  cp {shlex.quote(str(files[example]))} gsm8k_eval.py")  # The console would break a long path into lines.


def _read_description(file: Path) -> str:
    docstring = ast.get_docstring(ast.parse(file.read_bytes())) or ""
    return docstring.partition("\n")[0]
