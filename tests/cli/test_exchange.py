import json
import shutil
import zipfile

from support import branches
from support.exchanging import SAMPLES
from support.in_process import in_process  # noqa: F401
from support.provider import Raw

BUNDLE = SAMPLES / "format-1.zip"


def shown(project, *args, **options):
    return json.loads(project.cli("show", *args, "--json", code=0, **options).stdout)


def test_a_bundle_or_a_folder_serves_wherever_a_run_is_named(project, tmp_path):
    shutil.copy(SAMPLES / "everything_eval.py.txt", project.root / "everything_eval.py")
    summary, bundle = project.run(code=1), tmp_path / "out" / "run.zip"
    project.cli("export", "-o", bundle, code=0)
    shutil.move(project.root / ".trialkit", tmp_path / "out" / ".trialkit")
    for path in (bundle, tmp_path / "out", tmp_path / "out" / ".trialkit"):
        assert shown(project, path) == summary
    assert f"trialkit show {bundle} " in project.cli("show", bundle, code=0).stdout
    assert len(project.trials(bundle, "--status", "failed")) == 4
    assert shown(project, bundle, "small")[0]["output"] == "a"
    assert not (project.root / ".trialkit").exists()
    assert "holds no results" in project.cli("show", tmp_path, code=2).stderr
    assert "no run, file or folder" in project.cli("show", "gone.zip", code=2).stderr

    rescored = json.loads(project.cli("rescore", bundle, "--json", code=1).stdout)
    assert [tally["counts"] for tally in rescored["results"]] == [tally["counts"] for tally in summary["results"]]
    assert "already has" in project.cli("import", bundle, code=0).stderr
    (project.root / summary["run"][:4]).touch()
    assert shown(project, summary["run"][:4]) == summary


def test_a_run_with_a_base_takes_its_verdict_confirmations_and_base_along(project, tmp_path):
    branches.start(project)
    branches.write_app(project, broken=[3])
    summary = branches.against_main(project, code=1)
    project.cli("export", "-o", tmp_path / "run.zip", code=0)
    with zipfile.ZipFile(tmp_path / "run.zip") as archive:
        assert b'"purpose":"confirmation"' in archive.read("trials.jsonl")
    project.env["TRIALKIT_STORE"] = str(tmp_path / "other")
    assert json.loads(project.cli("import", tmp_path / "run.zip", "--json", code=0).stdout) == summary
    assert shown(project, summary["compare"]["changed_cases"][0]["base"]["trial"])["output"] == 6
    assert len(json.loads(project.cli("runs", "--format", "json", code=0).stdout)) == 1


def test_a_run_that_stopped_early_is_exported_as_it_was_cut(project):
    branches.start(project, cases=200)
    branches.write_app(project, broken=range(200))
    summary = branches.against_main(project, "--until-decided", "-j", 1, code=1)
    project.cli("export", "-o", "run.zip", code=0)
    assert summary["results"][0]["cases"] < 200 and shown(project, "run.zip") == summary


def test_a_table_by_its_flags(project):
    project.write("r.csv", "task;try;model;ok\na;1;x;TRUE\na;2;x;FALSE\na;1;y;\n")
    flags = ["--case", "task", "--score", "ok", "--repeat", "try", "--axis", "model", "--label", "from=sheet"]
    summary = json.loads(project.cli("import", "r.csv", *flags, "--json", code=0).stdout)
    assert [tally["pass_rate"]["mean"] for tally in summary["results"]] == [0.5, None]
    assert shown(project) == summary and "--failed" not in project.cli("show", code=0).stdout


def test_traces_go_to_a_file_or_an_endpoint(project, provider):
    project.cli("export", BUNDLE, "--format", "otlp", "-o", "out/traces.jsonl", code=0)
    provider.script(Raw(b"{}"))
    env = {"OTEL_EXPORTER_OTLP_HEADERS": "x-team=a%20b", "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}
    done = project.cli("export", BUNDLE, "--format", "otlp", "-o", provider.url, "--header", "x-key=k", env=env, code=0)
    (seen,) = provider.requests
    assert seen.body == json.loads((project.root / "out/traces.jsonl").read_bytes()) and "16 trials" in done.stderr
    headers = {name.lower(): value for name, value in seen.headers.items()}
    assert (seen.path, headers["x-team"], headers["x-key"]) == ("/v1/traces", "a b", "k")
    assert "--format otlp" in project.cli("export", BUNDLE, "-o", provider.url, code=2).stderr
    assert "cannot be written" in project.cli("export", BUNDLE, "-o", "out", code=2).stderr


def test_attachments_stay_in_their_folder_and_replace_nothing(project):
    project.eval("""
        @tk.eval
        def files():
            for name in f"../../up.txt a/b.txt a_b.txt .bashrc -rf CON.txt {'é' * 300}.md link.txt".split():
                tk.attach(name, name.encode())
    """)
    project.run()
    out, id = project.root / "deep" / "out", project.trials()[0]["id"]
    project.write("deep/out/rf", "mine")
    (out / "link.txt").symlink_to(project.root / "target")
    project.cli("show", "last", id, "--attachments", out, code=0)
    project.cli("show", id, "--attachments", out, code=0)
    names = ["up.txt", "a_b.txt", "a_b-2.txt", "bashrc", "rf", "rf-2", "_CON.txt", "link.txt", "link-2.txt"]
    assert {path.name for path in out.iterdir()} == {*names, "é" * 98 + ".md"}
    assert [(out / name).read_text() for name in ("up.txt", "rf", "rf-2")] == ["../../up.txt", "mine", "-rf"]
    assert not (project.root / "target").exists()
    assert "RUN TRIAL" in project.cli("show", "--attachments", out, code=2).stderr
