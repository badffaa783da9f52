import ast
import os
from pathlib import Path

import trialkit
from trialkit.system.environment import copy_environment


def test_a_variable_that_is_removed_during_the_copy_is_left_out(monkeypatch):
    monkeypatch.setenv("KEPT", "1")
    names = ["KEPT", "REMOVED_MEANWHILE"]
    with monkeypatch.context() as patch:
        patch.setattr(type(os.environ), "__iter__", lambda _: iter(names))
        copy = copy_environment()
    assert copy == {"KEPT": "1"}


def test_every_child_process_is_given_its_variables():
    """One that inherits them may fail to start while a trial changes `os.environ`."""
    starters = ("subprocess.run", "subprocess.Popen", "subprocess.check_", "asyncio.create_subprocess_")
    has_env = {}
    for file in Path(trialkit.__file__).parent.rglob("*.py"):
        source = file.read_text(encoding="utf-8")
        if "subprocess" not in source:
            continue
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Call) and ast.unparse(node.func).startswith(starters):
                has_env[f"{file}:{node.lineno}"] = any(keyword.arg == "env" for keyword in node.keywords)
    assert has_env
    assert [place for place in has_env if not has_env[place]] == []
