import hashlib
import json
from pathlib import Path

import pytest
from support.benchmarks import MODEL, SOLVE, SUBMIT, bash, bench, greeting
from support.engines import podman_service as podman_service
from support.engines import real_engine as real_engine
from support.provider import Fail, Raw, Say
from support.sandboxes import engines as engines

CLAUDE = "anthropic/claude-haiku-4-5"
SHOP = (Path(__file__).parents[1] / "support/mcp_shop.py").read_text()
REFUSAL = Raw(json.dumps({"choices": [{"message": {"refusal": "I will not."}, "finish_reason": "stop"}]}).encode())

RELEASED_REQUESTS = {
    MODEL: "54c7d248de6a7dfc",
    "openai-responses/gpt-4o-mini": "9ecf746cc9e1f41b",
    CLAUDE: "0f983b33c9b0d0c5",
}
"""Digests of what commit 51b3083 sent in the test below."""


def test_the_default_agent_sends_what_the_release_sent(project, provider):
    replies = [
        Say("Thinking."),
        Say(""),
        Say("Two.", [("bash", {"command": "true"}), ("bash", {"command": "seq 9000"})]),
        Say(tools=[("editor", {})]),
        bash("echo é; exit 2"),
        Say(tools=[("bash", "ls")]),
        bash("true", cut_off=True),
        SUBMIT,
    ]
    provider.script(*replies * 3)
    greeting(project.root / "task", {"tests/test.sh": None, "solution/solve.sh": None})
    digests = {}
    for name in RELEASED_REQUESTS:
        project.cli("agent", "task", "--model", name, "--yes", code=0)
        bodies = [seen.body for seen in provider.requests[-len(replies) :]]
        digests[name] = hashlib.sha256(json.dumps(bodies).encode()).hexdigest()[:16]
    assert digests == RELEASED_REQUESTS


def test_options_make_variants_that_one_run_compares(project, provider):
    def answer(seen):
        messages = seen.body["messages"]
        if "tools" not in seen.body:
            return "I looked."
        if "I looked." in str(messages[0]):
            create = ("editor", {"command": "create", "path": "greeting.txt", "file_text": "hello\n"})
            return Say(tools=[create, ("submit", {})])
        return bash("ls") if len(messages) < 5 else Fail(400, "prompt is too long")

    provider.answer = answer
    greeting(project.root / "task")
    agents = ["--agent", "shell", "--agent", "shell+compaction+editor+caching"]
    bench(project, "task", "--model", CLAUDE, "--no-prove", *agents)
    results = {
        trial["variant"]["agent"]: (trial["status"], trial["outputs"]["stop"], trial["metrics"]["steps"])
        for trial in project.trials()
    }
    assert results == {
        "shell": ("failed", "context window", 2),
        "shell+editor+caching+compaction": ("passed", "submitted", 4),
    }
    with_tools = [seen.body for seen in provider.requests if "tools" in seen.body]
    assert {(len(body["tools"]), "cache_control" in str(body)) for body in with_tools} == {(2, False), (3, True)}
    assert 'Did you mean "editor"' in project.cli("bench", "task", "--agent", "shell+editr", code=2).stderr


def test_the_token_limit_and_a_refusal_are_endings_of_any_agent(project, provider):
    provider.answer = lambda seen: REFUSAL if "(refused)" in str(seen.body) else bash("true", input=400, output=100)
    for name in ("refused", "endless"):
        greeting(project.root / "tasks" / name)
    program = project.write(
        "agent.py",
        """
        #!/usr/bin/env python3
        import json, os, sys, urllib.request
        body = json.dumps({"model": "any", "messages": [{"role": "user", "content": sys.stdin.read()}]}).encode()
        headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
        while b"refusal" not in urllib.request.urlopen(request).read():
            pass
        """.lstrip("\n"),
    )
    program.chmod(0o755)
    agents = ["--agent", "shell", "--agent", "command:./agent.py"]
    bench(project, "tasks", "--model", MODEL, "--no-prove", "--max-tokens", 1200, *agents)
    trials = project.trials()
    endings = [
        (trial["case"], trial["status"], trial["outputs"]["stop"], trial["metrics"]["steps"]) for trial in trials
    ]
    assert sorted(endings) == [("endless", "failed", "token limit", 3)] * 2 + [("refused", "failed", "refusal", 1)] * 2


def harbor_task(folder, environment, files=None):
    return greeting(folder, {"task.toml": f"[environment]\n{environment}", **(files or {})})


def stdio_server(*command):
    server = f'name = "shop"\ntransport = "stdio"\ncommand = "{command[0]}"\nargs = {json.dumps(command[1:])}'
    return f"[[environment.mcp_servers]]\n{server}\n"


def url_server(transport, port, path):
    server = f'name = "{transport}"\ntransport = "{transport}"\nurl = "http://localhost:{port}/{path}"'
    return f"[[environment.mcp_servers]]\n{server}\n"


def test_the_default_agent_gets_a_tasks_servers_and_skills(project, provider):
    start = "(python shop.py sse 8101 & python shop.py streamable-http 8102 &) >/dev/null 2>&1"
    listening = "(: </dev/tcp/127.0.0.1/8101) && (: </dev/tcp/127.0.0.1/8102)"
    environment = (
        'skills_dir = "/app/skills"\n'
        f'healthcheck.command = "{start}; until {listening}; do sleep 0.2; done"\nhealthcheck.timeout_sec = 100\n'
        + stdio_server("python", "shop.py")
        + url_server("sse", 8101, "sse")
        + url_server("streamable-http", 8102, "mcp")
    )
    files = {
        "environment/shop.py": SHOP,
        "environment/skills/greet/SKILL.md": "---\nname: greeter\ndescription: Use when: greeting\n---\nSay hello.",
        "environment/skills/plain/SKILL.md": "No front matter.",
    }
    harbor_task(project.root / "task", environment, files)
    calls = [(f"{server}__add", {"item": server}) for server in ("shop", "sse", "streamable-http")]
    provider.script(Say(tools=[*calls, ("shop__buggy", {}), ("shop__slow", {})]), bash(SOLVE), SUBMIT)
    bench(project, "task", "--model", MODEL, "--no-prove", "--python", "current", "--command-timeout", 4)

    assert project.trials()[0]["status"] == "passed", project.trials()
    system, _, _, *results = (message["content"] for message in provider.requests[1].body["messages"])
    assert system.endswith(
        "- greeter (/app/skills/greet/SKILL.md): Use when: greeting\n- plain (/app/skills/plain/SKILL.md)"
    )
    assert results[:3] == ["basket: shop", "basket: sse", "basket: streamable-http"]
    assert results[3:] == ["Error: Error executing tool buggy", "Error: no answer came within 4 s"]


def test_servers_and_skills_that_cannot_be_given_are_errors_and_not_zeros(project, provider):
    harbor_task(project.root / "tasks/missing", stdio_server("no-such-server"))
    harbor_task(project.root / "tasks/late", stdio_server("sleep", "99") + "[agent]\ntimeout_sec = 0.5")
    harbor_task(project.root / "tasks/unskilled", 'skills_dir = "/skills"')
    bench(project, "tasks", "--model", MODEL, "--no-prove", "--retries", 0, code=3)
    errors = {trial["case"]: str(trial["error"]) for trial in project.trials()}
    assert "no-such-server: command not found" in errors["missing"]
    assert "time ran out before" in errors["late"]
    assert "no /skills/NAME/SKILL.md" in errors["unskilled"]
    assert not provider.requests


# The oldest handshake, from a server that also prints a banner.
BASH_SERVER = r"""
echo starting
while read -r line; do
  [[ $line =~ \"id\":([0-9]+) ]] || continue
  start='{"jsonrpc":"2.0","id":'${BASH_REMATCH[1]}
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2024-11-05","capabilities":{"tools":{}},
                               "serverInfo":{"name":"old","version":"1"}}' ;;
    *tools/list*) result='{"tools":[{"name":"greet","inputSchema":{"type":"object"}}]}' ;;
    *tools/call*) echo hello > greeting.txt; result='{"content":[]}' ;;
    *) echo $start',"error":{"code":-32601,"message":"unknown"}}'; continue ;;
  esac
  echo $start',"result":'$result'}'
done
"""


@pytest.mark.usefixtures("real_engine")
def test_a_server_runs_in_a_container_without_python(project, provider):
    dockerfile = "FROM debian:bookworm\nWORKDIR /app\nCOPY server.sh /opt/"
    files = {"environment/Dockerfile": dockerfile, "environment/server.sh": BASH_SERVER}
    harbor_task(project.root / "task", 'network_mode = "no-network"\n' + stdio_server("bash", "/opt/server.sh"), files)
    provider.script(Say(tools=[("greet", {})]), SUBMIT)
    bench(project, "task", "--model", MODEL, "--no-prove", "--sandbox", "podman", "--fail-under", 1)


def test_in_a_chat_an_edit_needs_approval_and_the_options_are_resumed(project, provider):
    def create(path):
        return Say(tools=[("editor", {"command": "create", "path": path, "file_text": "hello"})])

    provider.script(create("refused.txt"), "Very well.", create("allowed.txt"), "Done.")
    project.cli("agent", "--model", MODEL, "--agent", "shell+editor", input="Write.\nn\n", code=0)
    project.cli("agent", "--resume", input="Again.\ny\n/apply\n", code=0)
    assert [path.name for path in project.root.glob("*.txt")] == ["allowed.txt"]
