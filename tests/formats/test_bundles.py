"""format-1.zip and format-1-store.zip hold one run of everything_eval.py.txt. Every later release must open both."""

import json
import random
import shutil
import zipfile
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.exchanging import SAMPLES, results_of
from support.exchanging import imported as imported

import trialkit as tk
from trialkit.analysis.manual_grades import with_review
from trialkit.api.exporting import ExportOptions, export_run
from trialkit.api.importing import add_to_store, import_run
from trialkit.api.stored import load_stored_run
from trialkit.formats import store_transfer
from trialkit.formats.bundles import reader
from trialkit.records.reviews import Review
from trialkit.store.trials import TrialKey

BUNDLE = SAMPLES / "format-1.zip"


def altered(change, name="altered.zip"):
    """`change` edits the members, of which the manifest and the trials are parsed."""
    with zipfile.ZipFile(BUNDLE) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["trialkit.json"])
    trials = [json.loads(line) for line in members["trials.jsonl"].splitlines()]
    change(members, manifest, trials)
    members |= {"trialkit.json": json.dumps(manifest), "trials.jsonl": "\n".join(map(json.dumps, trials))}
    with zipfile.ZipFile(name, "w") as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return name


@pytest.mark.parametrize("kind", ["bundle", "store"])
def test_format_1_opens(imported, kind):
    shutil.unpack_archive(SAMPLES / "format-1-store.zip", "old")
    run = load_stored_run(BUNDLE if kind == "bundle" else "old")
    assert [run.summary.count(status) for status in ("passed", "failed", "errored")] == [8, 4, 4]
    assert [(t.variant, t.pass_rate.mean, t.aggregates["half"].mean) for t in run.results] == [
        ({"letter": letter}, 0.5, 0.5) for letter in "aé"
    ]
    assert run.trials(case="large")[-1]["output"] == "é" * 70_000
    trial = results_of(run)[0].trial
    assert (trial.spans[0].name, trial.logs[0].text.strip(), trial.metrics["length"].value) == (
        "spell",
        "spelling 1",
        1,
    )
    with run.open_store() as store:
        assert store.blobs.get(trial.attachments["note.txt"].blob) == b"1 of a"


def test_a_run_survives_the_trip_and_a_second_import_adds_nothing(imported):
    shutil.unpack_archive(SAMPLES / "format-1-store.zip", "old")
    export_run("old", ExportOptions(to="a.zip"))
    run, changed = import_run(Path("a.zip"))
    assert (
        changed
        and run.record.repository.name == Path.cwd().name
        and replace(run.record, repository=None) == load_stored_run("old").record
        and results_of(run) == results_of(load_stored_run("old"))
    )
    assert not import_run(Path("a.zip")).changed and not import_run(Path("old")).changed
    export_run("last", ExportOptions(to="b.zip"))
    assert Path("a.zip").read_bytes() == Path("b.zip").read_bytes()


def test_the_later_state_stands_and_manual_grades_are_pooled(imported):
    def earlier(members, manifest, trials):
        del trials[3:]
        manifest["trials"] = 3
        manifest["run"] |= {"state": "interrupted", "finished": manifest["run"]["started"]}
        for line in trials[:2]:
            line["grades"].append({"name": "not_two", "source": "manual", "value": 0, "passed": False})

    assert imported(altered(earlier)).summary.count("cancelled") == 13
    run = imported(BUNDLE)
    assert (run.record.state, run.summary.count("cancelled"), run.summary.count("failed")) == ("finished", 0, 6)
    first = results_of(run)[0]
    with run.open_store() as store:
        ours = with_review(first, first.grades[0], Review("Ann", 1.0, 1.0, True))
        store.trials.commit(run.id, [(TrialKey(0, 0, 0), ours)])
    run = imported("altered.zip")
    assert (run.record.state, run.summary.count("cancelled"), run.summary.count("failed")) == ("finished", 0, 5)


def first_blob(members):
    return next(name for name in members if name.startswith("blobs/"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m, j, t: m.update({"../outside.txt": "x"}), "unexpected path"),
        (lambda m, j, t: m.update({"/outside.txt": "x"}), "unexpected path"),
        (lambda m, j, t: m.update({"blobs/../../outside.txt": "x"}), "unexpected path"),
        (lambda m, j, t: j["run"].update(id="../../outside"), "cannot be the id"),
        (lambda m, j, t: j.update(version=3, run="of a new shape") or m.update(new=""), "newer trialkit"),
        (lambda m, j, t: m.update({first_blob(m): "other"}), "missing or altered"),
        (lambda m, j, t: m.pop(first_blob(m)), "missing or altered"),
        (lambda m, j, t: m.pop("cases/0.jsonl"), "damaged"),
        (lambda m, j, t: t.pop(), "should have 16 trials"),
        (lambda m, j, t: t.append(t[0]), "repeats an earlier trial"),
        (lambda m, j, t: t[-1].update(place=[0, 0, -1]), "trials.jsonl:16 does not fit"),
        (lambda m, j, t: t[0]["grades"][0].update(value=5), "does not fit"),
        (lambda m, j, t: t[-1]["trial"].update(ended=1), "trials.jsonl:16 is damaged"),
        (lambda m, j, t: j["run"]["evals"][0].update(repeats=10**9), "plans over"),
        (lambda m, j, t: j["run"]["evals"][0].update(variants=[]), "no variants"),
        (lambda m, j, t: j["run"].update(settings={"max_errors": "many"}), "max.errors"),
        (lambda m, j, t: j["findings"].update({"aggregates 0 0": 1}), "is damaged"),
    ],
)
def test_a_bad_bundle_is_refused_whole(imported, tmp_path, change, message):
    with pytest.raises(tk.UsageError, match=message):
        imported(altered(change))
    assert [path.name for path in tmp_path.iterdir()] == ["altered.zip"]


@pytest.mark.slow
def test_one_that_is_cut_or_has_a_changed_byte_is_refused_or_reads_the_same(imported):
    whole, draw, path = BUNDLE.read_bytes(), random.Random(0), Path("x.zip")
    with reader.read_bundle(BUNDLE) as portable:
        expected = portable.run, list(portable.read_results()), list(portable.read_cases(0))
    for size in (0, 1, 30, len(whole) // 2, len(whole) - 1):
        with pytest.raises(tk.UsageError, match="truncated"):
            imported(path, whole[:size])
    refused = 0
    for at in draw.sample(range(len(whole)), 200):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << draw.randrange(8)]) + whole[at + 1 :])
        try:
            with reader.read_bundle(path) as portable:
                assert (portable.run, list(portable.read_results()), list(portable.read_cases(0))) == expected
        except tk.UsageError:
            refused += 1
    assert refused > 100


def test_limits_of_size(monkeypatch):
    with pytest.raises(tk.UsageError, match="the limit is 1,000"), reader.read_bundle(BUNDLE, 1000):
        pass
    monkeypatch.setattr(reader, "MAX_ITEM_BYTES", 50_000)
    with pytest.raises(tk.UsageError, match=r"trials.jsonl:3 is over 50,000"), reader.read_bundle(BUNDLE):
        pass


def test_a_bundle_cannot_disturb_what_the_store_has(imported):
    run = imported(BUNDLE)
    before = run.trials()

    def renamed(members, manifest, trials):
        manifest["run"]["id"] = "0badcafe"
        members["cases/0.jsonl"] = members["cases/0.jsonl"].replace(b'"n":1}', b'"n":9}')

    with pytest.raises(tk.UsageError, match="belongs to another run"):
        imported(altered(renamed))
    with pytest.raises(tk.UsageError, match="another run with the id"):
        imported(altered(lambda m, j, t: j["run"].update(started=5)))
    assert load_stored_run().trials() == before


def test_flags_and_paths_that_would_lead_to_other_code_are_dropped(imported):
    def change(members, manifest, trials):
        manifest["run"]["settings"] = {"executor": "other.py:Run", "given": ["executor", "repeats"]}
        manifest["run"]["evals"][0]["file"] = "../other_eval.py"

    run = imported(altered(change)).record
    assert (run.settings["given"], run.evals[0].file) == (["repeats"], "")


def test_an_interrupted_import_leaves_no_run(imported, tmp_path, monkeypatch):
    monkeypatch.setattr(store_transfer, "_TRIALS_PER_COMMIT", 2)
    with reader.read_bundle(BUNDLE) as portable:

        def results():
            yield from list(portable.read_results())[:5]
            raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            add_to_store(portable._replace(read_results=results), tmp_path / "store")
    with pytest.raises(tk.UsageError, match="no runs"):
        load_stored_run()
