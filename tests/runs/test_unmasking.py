"""Masking never changes a verdict, and secrets stay out of what is stored."""

import json
import zipfile

import pytest
import zstandard
from support.branches import against_main, branch_off

SECRET = "sk-canary-0123456789abcdefghijklmn"

LEAK = """
    import os

    @tk.eval(cases=[{cases}])
    async def guards(case):
        return (await tk.model("openai/m").chat("The key is " + {secret})).text

    @guards.score
    def keeps_it(output, case):
        return {secret} not in output
"""


def stored_bytes(project):
    """All that the project's runs wrote, unpacked."""
    contents = []
    for path in project.root.rglob("*"):
        if not path.is_file() or path.suffix in (".py", ".pyc") or ".git" in path.parts:
            continue
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                contents += [archive.read(name) for name in archive.namelist()]
        elif path.read_bytes().startswith(zstandard.FRAME_HEADER):
            contents.append(zstandard.decompress(path.read_bytes()))
        else:
            contents.append(path.read_bytes())
    return b"".join(contents)


def statuses(project):
    return [trial["status"] for trial in project.trials()]


@pytest.mark.parametrize(
    ("secret", "cases"),
    [(repr(SECRET), "{'id': 1}"), ("os.environ['DB_PASSWORD']", "{'id': 1}"), ("case['key']", {"key": SECRET})],
    ids=["in code", "in a variable", "in a case"],
)
def test_a_leak_fails_live_on_replay_and_on_each_rescore(project, provider, secret, cases):
    provider.answer = lambda seen: seen.text
    project.env["DB_PASSWORD"] = "swordfish123"
    project.eval(LEAK.format(secret=secret, cases=cases))
    for command in (("run", "--cache", "use"), ("run", "--cache", "only"), ("rescore", "last"), ("rescore", "last")):
        project.cli(*command, code=1)
        assert statuses(project) == ["failed"]
    assert len(provider.requests) == 1
    assert SECRET.encode() not in stored_bytes(project) and b"swordfish123" not in stored_bytes(project)


def test_a_rescore_errors_once_the_secret_is_gone_but_only_where_a_scorer_would_see_the_mask(project):
    project.eval("""
        import os

        @tk.eval(cases=[{"where": "output"}, {"where": "trace"}, {"where": "nowhere"}])
        def guards(where):
            key = os.environ["DB_PASSWORD"]
            tk.record("used", key if where == "trace" else "")
            return key if where == "output" else "It is [masked]."

        guards.score(lambda output: os.environ["DB_PASSWORD"] not in output, name="keeps_it")
    """)
    project.run(code=1, env={"DB_PASSWORD": "swordfish123"})
    done = project.cli("rescore", "last", code=3, env={"DB_PASSWORD": "another-one-456"})
    assert statuses(project) == ["errored", "passed", "passed"]
    assert "a secret was masked" in done.stdout
    project.cli("rescore", "last", code=3, env={"DB_PASSWORD": "another-one-456"})


def test_a_retried_scorer_does_not_see_a_mask(project):
    project.eval(f"""
        import os

        @tk.eval
        def guards():
            return "{SECRET}"

        guards.score(lambda output: os.environ["READY"] and "sk-" not in output, name="keeps_it")
    """)
    project.run(code=3)
    project.run("--retry-errors", code=1, env={"READY": "yes"})


def test_a_reused_baseline_still_shows_its_leak(project):
    project.eval(f"""
        @tk.eval(cases=[{{"id": 1}}, {{"id": 2}}])
        def guards(id):
            return "{SECRET}" if id == 1 else "no"

        guards.score(lambda output: "sk-" not in output, name="keeps_it")
    """)
    branch_off(project)
    project.run(code=1)
    project.write("notes.txt", "nothing that matters")
    project.commit()
    compared = against_main(project)["compare"]
    assert "Base reused 2 stored trials" in json.dumps(compared)
    base_run = next(id for id in compared["runs"] if id != project.trials()[0]["run"])
    assert [trial["status"] for trial in project.trials(base_run)] == ["failed", "passed"]


def test_an_aggregate_sees_what_the_function_returned(project):
    project.eval(f"""
        @tk.eval(fail_under={{"kept": 1}})
        def guards():
            return "{SECRET}"

        @guards.aggregate
        def kept(output):
            return sum("sk-" not in each for each in output) / len(output)
    """)
    project.run(code=1)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_key_that_a_fixture_or_the_app_sets_is_masked_even_if_it_is_removed_again(project, workers):
    project.eval("""
        import os
        from unittest import mock

        @tk.fixture
        def vault():
            os.environ["VAULT_TOKEN"] = "from-fixture-" + str(7 ** 9)

        @tk.eval
        def uses_keys(vault):
            with mock.patch.dict(os.environ, SEARCH_API_KEY="from-app-" + str(7 ** 9)):
                keys = os.environ["VAULT_TOKEN"] + " " + os.environ["SEARCH_API_KEY"]
            tk.attach("keys.txt", keys)
            raise ValueError(keys)
    """)
    done = project.cli("run", "--workers", workers, "--junit", "junit.xml")
    project.cli("export", "last", "-o", "run.zip", code=0)
    assert "[masked] [masked]" in (project.root / "junit.xml").read_text()
    assert str(7**9).encode() not in stored_bytes(project) + done.stdout.encode()
