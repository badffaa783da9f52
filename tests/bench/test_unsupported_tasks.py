import json

from support.benchmarks import MODEL, bench, greeting, solver

ORACLE = ["--agent", "oracle", "--sandbox", "bubblewrap"]


def dockerfile(steps):
    return {"environment/Dockerfile": f"FROM x\nWORKDIR /app\n{steps}"}


def test_every_unsupported_task_is_listed_and_skipping_them_is_no_pass(project):
    unsupported = {
        "apt": (dockerfile("RUN apt-get update && apt-get install -y jq"), "RUN apt-get is not supported"),
        "tool": (dockerfile("RUN tool-of-the-base-image"), "Dockerfile:3: RUN failed"),
        "copy": (dockerfile("COPY absent /app/"), "absent is not in"),
        "root": (dockerfile("WORKDIR /"), "working directory is /"),
        "gpu": ({"task.toml": "environment.gpus = 1"}, "gpus is not supported"),
        "user": ({"task.toml": "agent.user = 'dev'"}, "needs Docker or Podman"),
    }
    for name, (files, _) in unsupported.items():
        greeting(project.root / "tasks" / name, files)
    greeting(project.root / "tasks/good", dockerfile("RUN true || apt-get install -y coreutils"))

    message = project.cli("bench", "tasks", *ORACLE, "--dry-run", code=2).stderr
    assert "6 of 7 tasks cannot run here" in message and "--skip-broken" in message
    assert all(f"{name}: " in message and reason in message for name, (_, reason) in unsupported.items())
    planned = project.cli("bench", "tasks", *ORACLE, "--dry-run", "--skip-broken", code=0)
    assert "1 trial would run" in planned.stdout and "gpu would be skipped" in planned.stderr
    assert "without the programs of a base image" in planned.stderr

    summary = bench(project, "tasks", *ORACLE, "--skip-broken", code=1)
    assert summary["results"][0]["counts"]["passed"] == 1 and len(summary["reasons"]) == 6
    assert json.loads(project.cli("rescore", "--json", code=1).stdout)["reasons"] == summary["reasons"]
    bench(project, "tasks", *ORACLE, "--case", "good", "--fail-under", 1)


def test_no_model_attempts_a_task_whose_tests_lack_their_runner(project, provider):
    tests = "#!/bin/bash\nbats /tests; echo $((! $?)) >/logs/verifier/reward.txt"
    greeting(project.root / "a", {"tests/test.sh": tests, "solution/solve.sh": None})
    provider.answer = solver()
    for flags, requests in (([], 0), (["--no-prove"], 2)):
        bench(project, "a", "--model", MODEL, *flags, code=3)
        (trial,) = project.trials()
        assert (trial["error_source"], len(provider.requests)) == ("task", requests)
        assert "bats: command not found" in trial["error"]
