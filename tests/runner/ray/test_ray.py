"""What is particular to `--ray`, on nodes that see neither the project nor its store."""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support.benchmarks import greeting
from support.project import until
from support.ray_cluster import Network, lacking
from support.ray_fixtures import cluster, on_ray  # noqa: F401

from trialkit.system.installation import install_command
from trialkit.version import VERSION

pytestmark = on_ray

KEY = "sk-0123456789abcdefghijklmnopqrstuvwxyz"
PROVIDER = """
import json, sys
from support.provider import Provider, Say
provider = Provider()
provider.answer = lambda seen: Say("ok", delay=0.05)
print(json.dumps(provider.env), flush=True)
for _ in sys.stdin:
    keys = {value for seen in provider.requests for value in seen.headers.values() if value.startswith("Bearer")}
    print(json.dumps([len(provider.requests), provider.most_flying, sorted(keys)]), flush=True)
"""


@pytest.fixture
def ray(cluster, project):  # noqa: F811
    project.env["TRIALKIT_RAY"] = cluster.address
    return cluster


@pytest.fixture
def asked(ray, project):
    """Starts a provider beside the nodes. Gives how many requests it has had, the most at once, and their keys."""
    command, tests = [*ray.prefix, sys.executable, "-c", PROVIDER], Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=tests, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        project.env |= json.loads(server.stdout.readline()) | {"OPENAI_API_KEY": KEY}

        def ask():
            print(file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        yield ask


def test_files_variables_attachments_and_sandboxes_cross_to_nodes_that_share_no_disk(ray, project):
    project.write(".gitignore", ".env\nlate.txt")
    project.write(".env", "GREETING=hello")
    project.write("app/prompts/name.txt", "world")
    project.write("late.txt", "ignored")
    project.write(
        "app/__init__.py", "import pathlib\nNAME = (pathlib.Path(__file__).parent / 'prompts/name.txt').read_text()"
    )
    project.write("evals/start/seed.txt", "seed")
    project.eval(
        f"""
        import os, app

        def note(path):
            print("made", file=open(os.environ["BOARD"] + "/made", "a"))
            path.write_text(os.urandom(8).hex())
        EARLY = tk.cached_file("early", note).read_text()

        @tk.eval(repeats=4, sandbox={{"files": "start"}})
        async def demo(sandbox):
            assert not os.path.exists("{project.root}") and os.environ["HOME"].endswith(os.environ["NODE"])
            tk.check(bool(await sandbox.run("cp seed.txt grown.txt")))
            tk.attach("picture.bin", bytes(range(256)) * 1000)
            shared = EARLY + tk.cached_file("late", note).read_text()
            return [os.environ["NODE"], os.environ["GREETING"], app.NAME, shared, __file__]

        @tk.eval()
        def late(): assert open("late.txt").read() == "ignored"
        """,
        "evals/demo_eval.py",
    )
    project.commit()
    assert 'ray_files = ["late.txt"]' in project.cli("run", "evals/", "--keep-sandboxes", "all", code=2).stderr
    project.write("trialkit.toml", 'ray_files = ["late.txt"]')
    project.run("--resume")
    trials = project.trials()[:4]
    assert {trial["output"][0] for trial in trials} == {node.name for node in ray.nodes}
    [(*greeting, _, file)] = {tuple(trial["output"][1:]) for trial in trials}
    assert (greeting, file) == (["hello", "world"], str(project.root / "evals/demo_eval.py"))
    assert (ray.board / "made").read_text().split() == ["made"] * 2
    assert [path.read_text() for path in project.root.glob(".trialkit/runs/*/sandboxes/*/grown.txt")] == ["seed"] * 4
    project.cli("show", "last", trials[0]["id"], "--attachments", "saved", code=0)
    assert (project.root / "saved/picture.bin").read_bytes() == bytes(range(256)) * 1000
    until(lambda: not [left for node in ray.nodes for left in node.home.glob("trialkit-*")])


def test_the_budget_limits_and_cache_are_shared_and_no_key_reaches_rays_files(ray, project, asked):
    project.write("trialkit.toml", '[models."openai/m"]\nprices = {input = 1000, output = 0}\nconcurrency = 1')
    project.eval("""
        import json, os, urllib.request
        @tk.eval(cases=[{"id": n} for n in range(6)])
        async def ask(id):
            os.write(2, b"%s\\n" % os.environ["OPENAI_API_KEY"].encode())
            assert (await tk.model("openai/m").chat(f"question {id}")).text == "ok"

        @tk.eval(repeats=2)
        def through_the_gateway(trial):
            body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "hello"}]}).encode()
            with tk.gateway("openai/m") as env:
                headers = {"Authorization": "Bearer " + env["OPENAI_API_KEY"]}
                url = env["OPENAI_BASE_URL"] + "/chat/completions"
                urllib.request.urlopen(urllib.request.Request(url, body, headers))
            assert len(trial.calls) == 1
    """)
    project.run("--budget", 0.03, "--cache", "use", code=3)
    assert asked() == [3, 1, [f"Bearer {KEY}"]]
    project.run("--cache", "use")
    assert asked()[:2] == [8, 1]
    assert not [path for path in ray.folder.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


def test_base_runs_its_own_code_on_the_nodes_and_a_rescore_runs_there_too(ray, project):
    project.write("app.py", "def answer(n): return n")
    project.eval("""
        import os, app
        @tk.eval(cases=[{"n": n} for n in range(12)])
        def demo(n): return [app.answer(n), os.environ["NODE"]]
        @demo.score
        def right(n, output): return "NODE" in os.environ and output[0] == n
    """)
    project.commit()
    project.write("app.py", "def answer(n): return n if n < 2 else 0")
    compared = project.run("--base", "main", "--no-confirm", code=1)["compare"]
    assert compared["verdict"] == "worse"
    assert json.loads(project.cli("rescore", "--json", code=1).stdout)["results"][0]["counts"]["passed"] == 2


def test_base_is_caught_reading_heads_files_on_a_node_that_can_see_them(ray, project):
    project.root = ray.board / "project"
    project.write("prompt.txt", "before")
    project.eval(f"tk.eval(lambda: open('{project.root}/prompt.txt').read(), name='demo')")
    project.commit()
    project.write("prompt.txt", "after")
    assert "base loaded head's" in project.cli("run", "--base", "main", "--workers", "1", code=3).stdout


def test_a_benchmarks_tasks_travel_from_outside_the_project(ray, project, tmp_path):
    for name in ("one", "two"):
        greeting(tmp_path / "tasks" / name, {".gitignore": "*.txt", "given.txt": name})
    flags = ["--agent", "oracle", "--keep-sandboxes", "all", "--fail-under", "1"]
    project.cli("bench", "--ray", tmp_path / "tasks", *flags, code=0)
    kept = project.root.glob(".trialkit/runs/*/sandboxes/*/given.txt")
    assert sorted(path.read_text() for path in kept) == ["one", "two"]


def test_a_machine_outside_the_cluster_can_use_it_and_a_wrong_token_is_refused(ray, project):
    project.eval("import os\n@tk.eval(repeats=4)\ndef demo(): assert os.environ['NODE']")
    project.run("--ray", ray.client_address)
    assert "token" in project.cli("run", env={"RAY_AUTH_TOKEN": "another"}, code=2).stderr.lower()


def test_a_trial_is_blamed_neither_for_a_silent_node_nor_for_lost_ones(ray, project):
    project.eval("""
        import os, signal, time
        @tk.eval(cases=[{"id": n} for n in range(3)], timeout=1)
        def demo(id):
            with open(os.environ["BOARD"] + "/tries", "a+") as tries:
                print(id, os.environ["NODE"], os.getpid(), file=tries)
                tries.seek(0)
                count = len(tries.readlines())
            if count == 2: os.kill(os.getppid(), signal.SIGSTOP), os.kill(os.getpid(), signal.SIGSTOP)
            if count == 3: os.kill(os.getppid(), signal.SIGKILL), time.sleep(999)  # As Ray's memory monitor would.
    """)

    def tries():
        return [line.split() for path in ray.board.iterdir() for line in path.read_text().splitlines()]

    run = project.start("run", "-j", "1", "--json")
    until(lambda: len(tries()) == 2, 150)
    time.sleep(3)  # By when a silent worker would have been taken to hang.
    ray.kill_node(next(node for node in ray.nodes if node.name == tries()[1][1]))
    assert json.loads(run.communicate(timeout=150)[0])["status"] == "passed"
    assert [id for id, *_ in tries()] == list("01112")
    assert [(trial["case"], trial["status"]) for trial in project.trials()] == [(id, "passed") for id in "012"]
    until(lambda: not psutil.pid_exists(int(tries()[2][2])))


def test_a_node_with_another_trialkit_or_none_is_named(ray, project):
    project.eval("tk.eval(lambda: None, name='demo', repeats=9)")
    package = ray.folder / "other/trialkit"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    odd = ray.add_node(PYTHONPATH=str(ray.folder / "other"), PYTHONDONTWRITEBYTECODE="1")
    try:
        assert "cannot import trialkit" in project.cli("run", code=3).stdout
        (package / "version.py").write_text("VERSION = '0.0.0'")
        shown = " ".join(project.cli("run", code=3).stdout.split())
        assert "has trialkit 0.0.0" in shown and f"Install trialkit=={VERSION}" in shown
    finally:
        ray.kill_node(odd)


@pytest.fixture
def no_cluster(project):
    if reason := lacking():
        pytest.skip(reason)
    with Network() as network:
        network.attach(project)
        yield


def test_a_local_cluster_is_started_and_a_cluster_that_goes_halts_the_run_resumably(no_cluster, project, tmp_path):
    project.eval(f"""
        import os, time
        @tk.eval(cases=[dict(id=n) for n in range(3)])
        def demo(id):
            if id and "RAY_JOB_ID" in os.environ: open("{tmp_path}/began", "w"), time.sleep(999)
            assert "OMP_NUM_THREADS" not in os.environ
    """)
    run = project.start("run", "--ray", "demo_eval.py", "-j", "1")
    until((tmp_path / "began").exists, 150)
    started = psutil.Process(run.pid).children(recursive=True)
    for process in [each for each in started if each.is_running() and each.name() in ("gcs_server", "raylet")]:
        process.kill()
    assert "Ray cluster has gone" in run.communicate(timeout=120)[0]
    assert (run.returncode, [trial["status"] for trial in project.trials()]) == (3, ["passed", *["cancelled"] * 2])
    project.run("--resume", "--ray", "off")
    until(lambda: not [each for each in started if each.is_running() and each.status() != psutil.STATUS_ZOMBIE], 100)


def test_is_usage_errors_are_refused_before_anything_is_stored(no_cluster, project, tmp_path):
    project.eval("tk.eval(lambda: None, name='demo')", "local/demo_eval.py")
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['ray'] = None")
    assert "no Ray cluster answers at 127.0.0.1:9" in project.cli("run", "--ray", "127.0.0.1:9", code=2).stderr
    assert "HOST:PORT" in project.cli("run", "--ray", env={"RAY_ADDRESS": "head"}, code=2).stderr
    assert "--ray ./local" in project.cli("run", "--ray", "local", code=2).stderr
    assert install_command("ray") in project.cli("run", "--ray", env={"PYTHONPATH": str(tmp_path)}, code=2).stderr
    assert not list(project.root.glob(".trialkit/runs/*"))
