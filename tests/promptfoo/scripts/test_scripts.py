import asyncio
import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from trialkit.errors import LoadError
from trialkit.promptfoo.context import LoadContext
from trialkit.promptfoo.positions import Position
from trialkit.promptfoo.problems import Problems
from trialkit.promptfoo.scripts import javascript, python_host
from trialkit.promptfoo.scripts.javascript import call_inline
from trialkit.promptfoo.scripts.loading import call_while_loading, load_script
from trialkit.promptfoo.scripts.process import ScriptError, ScriptProcess
from trialkit.promptfoo.scripts.property_paths import PropertyPath
from trialkit.promptfoo.transforms import load_transform

START_CHILD = "process.mainModule.require('child_process').spawn('sleep', ['600'], { stdio: 'inherit' })"


@pytest.fixture
def context(tmp_path):
    return LoadContext(folder=tmp_path, problems=Problems(), env=dict(os.environ), files=set())


@pytest.fixture
def position(tmp_path):
    return Position(tmp_path / "promptfooconfig.yaml", 7)


@pytest.mark.parametrize(
    ("name", "source", "function"),
    [
        ("a.js", "module.exports = (x) => x + 1", ""),
        ("a.cjs", "module.exports = { add: async (x) => x + 1 }", ":add"),
        ("a.mjs", "export default async (x) => x + 1", ""),
        ("a.mjs", "export const add = (x) => x + 1; export default {}", ":add"),
        ("a.py", "def default(x): return x + 1", ""),
        ("a.py", "class A:\n  @staticmethod\n  async def add(x): return x + 1", ":A.add"),
    ],
)
def test_a_function_in_a_file_is_called(context, position, name, source, function):
    (context.folder / name).write_text(source)
    script = load_script(f"file://{name}{function}", position, context, "default")
    assert call_while_loading(script, 1) == 2
    assert context.files == {context.folder / name}


async def test_commonjs_works_in_a_package_of_es_modules(context, position):
    (context.folder / "package.json").write_text('{"type": "module"}')
    (context.folder / "a.js").write_text("module.exports = () => require('path').basename(__filename)")
    assert await load_script("file://a.js", position, context, "").call() == "a.js"


async def test_printing_and_odd_text_leave_the_protocol_intact(tmp_path, capsys):
    body = "console.log('seen'); process.mainModule.require('fs').writeSync(1, '{\"id\": 0'); return text"
    text = "a\u2028b\n\ud800😀" * 50_000
    assert await call_inline(body, {"text": text}, tmp_path) == text
    assert capsys.readouterr().out == "seen\n"


async def test_calls_overlap(tmp_path):
    waiting = call_inline("return new Promise((resolve) => { globalThis.release = resolve })", {}, tmp_path)
    assert await asyncio.gather(waiting, call_inline("release(5)", {}, tmp_path)) == [5, None]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("throw new Error('no')", "Error: no"),
        ("return (", "SyntaxError"),
        ("return 1n", "BigInt"),
        ("process.exit(0)", "node ended with status 0"),
        (f"{START_CHILD}; process.exit(1)", "node ended with status 1"),
        ("return new Promise(() => setTimeout(() => { throw new Error('late') }))", "late"),
    ],
)
async def test_a_failure_reaches_only_its_own_call(tmp_path, body, message):
    bodies = ["return 1", body, "return 3"]
    results = await asyncio.gather(*[call_inline(body, {}, tmp_path) for body in bodies], return_exceptions=True)
    assert results[::2] == [1, 3]
    assert isinstance(results[1], ScriptError)
    assert message in str(results[1])


@pytest.mark.slow
def test_an_endless_loop_is_stopped():
    process = ScriptProcess(["node", javascript.__file__.replace("javascript.py", "node_host.cjs"), "0.5"])
    request = {"parameters": [], "arguments": [], "folder": "."}
    stuck = process.submit({"body": "while (true);", **request})
    behind = process.submit({"body": "return 1", **request})
    assert "endless loop" in stuck.result(30)["error"]
    assert behind.result(30)["value"] == 1
    process.stop()


@pytest.mark.slow
def test_a_busy_node_ends_when_trialkit_is_killed(tmp_path):
    body = "process.mainModule.require('fs').writeFileSync('busy', ''); while (true);"
    program = (
        "import asyncio, pathlib; from trialkit.promptfoo.scripts.javascript import call_inline\n"
        f"asyncio.run(call_inline({body!r}, {{}}, pathlib.Path.cwd()))"
    )
    parent = subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path)
    while not (tmp_path / "busy").exists():
        assert parent.poll() is None
        time.sleep(0.05)
    [node] = psutil.Process(parent.pid).children()
    parent.send_signal(signal.SIGKILL)
    parent.wait()
    deadline = time.monotonic() + 20
    with pytest.raises(psutil.NoSuchProcess):
        while time.monotonic() < deadline:
            if node.status() == psutil.STATUS_ZOMBIE:
                raise psutil.ZombieProcess(node.pid)
            time.sleep(0.05)


@pytest.mark.parametrize("interpreter", ["", sys.executable])
async def test_python_errors_name_their_line(context, position, interpreter):
    (context.folder / "a.py").write_text("import os\ndef f(x):\n  print('noise', end='')\n  return [os.getpid()][x]")
    script = load_script("file://a.py", position, context, "f", interpreter)
    assert (await script.call(0) == os.getpid()) == (not interpreter)
    with pytest.raises(ScriptError, match=r"IndexError.*a\.py:4"):
        await script.call(1)


@pytest.mark.parametrize(
    "code",
    [
        "json.a[0]['b c']",
        "json.a.length",
        "json.text.length",
        "json.text[0]",
        "json.missing",
        "json.missing?.x.y",
        "json.missing.x",
        "json.a?.[3]",
        "json.number.x",
        "JSON.parse(text).k",
        "JSON.parse(json).k",
    ],
)
async def test_a_property_path_gives_what_node_gives(context, position, code):
    arguments = {"json": {"a": [{"b c": 1}], "text": "é😀", "number": 2}, "text": '{"k": [1]}', "context": {}}
    transform = load_transform(code, position, context, "response")
    assert isinstance(transform.code, PropertyPath)
    ours, nodes = await asyncio.gather(
        transform.apply(*arguments.values()),
        call_inline(f"return {code}", arguments, context.folder),
        return_exceptions=True,
    )
    assert ours == nodes or (isinstance(ours, ScriptError) and isinstance(nodes, ScriptError))


def test_a_missing_node_is_reported_only_for_real_javascript(context, position):
    context.env["PATH"] = str(context.folder)
    load_transform("output.answer", position, context)
    context.problems.raise_if_any()
    load_transform("output.trim()", position, context)
    with pytest.raises(LoadError, match=r"promptfooconfig.yaml:7: this is JavaScript.*Install Node"):
        context.problems.raise_if_any()


@pytest.mark.parametrize(
    "files",
    [
        {
            "a.py": "import json, b\ndef f():\n  from pkg import c",
            "b.py": "import a (",
            "pkg/__init__.py": "",
            "pkg/c.py": "from . import d\nfrom .e import name",
            "pkg/d.py": "import b",
            "pkg/e.py": "",
        },
        {
            "a.js": "const b = require('./b'); const fs = require('fs'); import('./lib/c.mjs')",
            "b.js": 'require("./a"); require("./lib")',
            "lib/index.js": "",
            "lib/c.mjs": "import data from '../data.json'",
            "data.json": "{}",
        },
    ],
    ids=["Python", "JavaScript"],
)
def test_the_modules_that_a_script_imports_are_among_the_configs_files(context, position, files):
    for name, source in (files | {"unused.py": "", "unused.js": ""}).items():
        (context.folder / name).parent.mkdir(exist_ok=True)
        (context.folder / name).write_text(source)
    load_script(f"file://{next(iter(files))}", position, context, "f")
    assert context.files == {context.folder / name for name in files}


def test_an_interpreter_that_cannot_start_says_what_is_needed():
    process = ScriptProcess([sys.executable, "-c", "print('bad option')"], "It needs version 20.")
    error = process.submit({}).result(30)["error"]
    assert error.startswith("It needs version 20.")
    assert error.endswith("bad option")


async def test_a_call_that_timed_out_does_not_block_another_interpreter(context, position):
    (context.folder / "a.py").write_text("import time\ndef f(seconds):\n  time.sleep(seconds)\n  return seconds")
    script = load_script("file://a.py", position, context, "f", sys.executable)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(script.call(600), 0.1)
    assert await asyncio.wait_for(script.call(0), 30) == 0


def test_another_interpreter_ends_its_children_when_trialkit_is_gone(tmp_path):
    source = "import subprocess\ndef f(): return subprocess.Popen(['sleep', '600']).pid"
    request = {"id": 0, "file": str(tmp_path / "a.py"), "source": source, "name": "f", "arguments": []}
    command = [sys.executable, python_host.__file__, "marker"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as host:
        host.stdin.write(json.dumps(request).encode() + b"\n")
        host.stdin.flush()
        assert b"started" in host.stdout.readline()
        assert b"value" in host.stdout.readline()
        assert host.communicate(timeout=30)[0] == b""  # The child shares this pipe, so it has ended too.


def test_a_linked_package_is_among_the_configs_files_and_an_installed_one_is_not(context, position):
    folder = context.folder
    (folder / "node_modules/installed").mkdir(parents=True)
    (folder / "node_modules/installed/index.js").touch()
    (folder / "app").mkdir()
    (folder / "app/package.json").write_text('{"main": "start.js"}')
    (folder / "app/start.js").touch()
    (folder / "node_modules/app").symlink_to(folder / "app")
    (folder / "a.js").write_text("require('app'); require('installed')")
    load_script("file://a.js", position, context, "")
    assert context.files == {folder / "a.js", folder / "app/start.js"}
