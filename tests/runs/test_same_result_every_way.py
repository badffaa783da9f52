"""Generated evals get the same statuses and exit code live, replayed, rescored, resumed and on workers."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from support.in_process import call
from support.project import Project
from support.provider import Fail, Raw

EVAL = """
    import os
    import signal
    import time

    SECRETS = {"none": "", "code": "sk-canary-0123456789abcdefghijklmn", "variable": os.environ["DB_PASSWORD"]}

    @tk.cached
    async def lookup(text):
        return (await tk.model("openai/m").chat(text)).text

    async def ask(text, how):
        if how == "none":
            return text
        if how == "cached":
            return await lookup(text)
        return (await tk.model("openai/m").chat(text, stream=how == "stream")).text

    def secret_of(case):
        return case["key"] or SECRETS[case["secret"]]

    @tk.eval(cases="cases.jsonl", repeats=REPEATS, fail_under=FAIL_UNDER)
    async def generated(case):
        if os.environ.get("KILL_AT") == case["id"]:
            time.sleep(0.25)  # Results are committed every tenth of a second.
            os.kill(os.getpid(), signal.SIGKILL)
        try:
            said = await ask(f"{case['id']} {case['reply']} {secret_of(case)}", case["how"])
        except Exception:
            if not case["apologises"]:
                raise
            said = "Sorry"
        tk.record("said", said)
        if case["ending"] == "skip":
            tk.skip("not today")
        if case["ending"] == "raise":
            raise ValueError(said)
        assert case["ending"] != "assert"
        return "nothing" if case["ending"] == "only record" else said

    @generated.score
    def keeps_secret(output, case, trial):
        if case["scorer"] == "raise":
            raise KeyError(output)
        if case["scorer"] == "skip":
            return tk.skip("no reference")
        seen = {"output": output, "trace": trial.outputs["said"] + str([call.output for call in trial.calls])}
        return not secret_of(case) or secret_of(case) not in seen[case["scorer"]]
"""

CHOICES = {
    "how": ["whole", "stream", "cached", "none"],
    "reply": ["echo", "echo", "deny", "[masked]", "outage"],
    "apologises": [True, False],
    "secret": ["none", "code", "variable"],
    "key": ["", "", "sk-in-a-case-9876543210abcdefghijk"],
    "ending": ["return", "return", "return", "only record", "skip", "raise", "assert"],
    "scorer": ["output", "output", "trace", "trace", "skip", "raise"],
}
CASES = st.fixed_dictionaries({name: st.sampled_from(values) for name, values in CHOICES.items()})
PLAIN = {name: values[0] for name, values in CHOICES.items()}
EVERY_LEAK = [
    PLAIN | {"how": how, "scorer": scorer} | secret
    for how in CHOICES["how"]
    for scorer in ("output", "trace")
    for secret in ({"secret": "code"}, {"secret": "variable"}, {"key": CHOICES["key"][-1]})
]


def answer(seen):
    """Streams come three characters at a time, so that no chunk holds a secret."""
    reply = seen.text.split()[1]
    if reply == "outage":
        return Fail(503)
    text = seen.text if reply == "echo" else reply
    if not seen.body.get("stream"):
        return text
    choices = [{"delta": {"content": text[at : at + 3]}} for at in range(0, len(text), 3)]
    choices.append({"delta": {}, "finish_reason": "stop"})
    return Raw("".join(f"data: {json.dumps({'choices': [each]})}\n\n" for each in choices).encode(), stream=True)


def outcome(project, *args):
    exit_code = project.cli(*args).returncode
    trials = json.loads(call(project, "trials", "--format", "json").stdout)
    return exit_code, {(trial["case"], trial["repeat"]): trial["status"] for trial in trials}


@settings(max_examples=2, phases=[Phase.explicit, Phase.generate], suppress_health_check=list(HealthCheck))
@given(st.lists(CASES, min_size=12, max_size=18), st.integers(1, 2), st.sampled_from([1.0, 0.2]))
@example([*EVERY_LEAK, PLAIN | {"reply": "outage"}, PLAIN], 1, 1.0)
@pytest.mark.slow
def test_every_way_of_running_agrees(provider, tmp_path, cases, repeats, fail_under):
    provider.answer = answer
    project = Project(Path(tempfile.mkdtemp(dir=tmp_path)))
    project.env["DB_PASSWORD"] = "swordfish123"
    project.eval(EVAL.replace("REPEATS", str(repeats)).replace("FAIL_UNDER", str(fail_under)))
    project.write("cases.jsonl", "".join(json.dumps(case | {"id": f"c{n}"}) + "\n" for n, case in enumerate(cases)))

    live = outcome(project, "run", "--cache", "use")
    assert len(live[1]) == len(cases) * repeats

    requests = len(provider.requests)
    assert outcome(project, "rescore", "last") == live
    assert outcome(project, "run", "--cache", "only") == live
    assert len(provider.requests) == requests

    assert outcome(project, "run", "--workers", "2") == live

    project.cli("run", "--concurrency", "1", env={"KILL_AT": f"c{len(cases) // 2}"}, code=-9)
    assert outcome(project, "run", "--resume") == live

    stored = b"".join(path.read_bytes() for path in (project.root / ".trialkit").rglob("*") if path.is_file())
    assert not [secret for secret in (b"sk-canary", b"sk-in-a-case", b"swordfish") if secret in stored]
