import os
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest
from support.stepping import Unprintable, step

from trialkit.config.settings import Settings
from trialkit.records.outputs import Output
from trialkit.records.trials import Trial
from trialkit.tracing.outputs import attach, record


def values(running):
    return {name: output.value for name, output in running.outputs.items()}


def test_outside_a_trial_nothing_is_read_or_checked():
    assert record("a", Unprintable(), mode="wrong") is None
    assert attach("no/such/file") is None


def test_modes():
    mine = {"a": [1]}
    with step() as running:
        record("set", 1, label="Set", format="percent")
        record("set", 2)
        record("list", "x", mode="append")
        record("list", Unprintable(), mode="append")
        record("sum", 2, mode="increment")
        record("sum", 0.5, mode="increment")
        record("dict", mine, mode="merge")
        record("dict", {"b": 2}, mode="merge")
    mine["a"].append("later")
    assert values(running) == {"set": 2, "list": ["x", "<Unprintable>"], "sum": 2.5, "dict": {"a": [1], "b": 2}}
    assert running.outputs["set"] == Output(2, "Set", "percent")


def test_increments_from_threads_all_count():
    with step() as running, ThreadPoolExecutor(8) as pool:
        for future in [pool.submit(copy_context().run, record, "n", 1, mode="increment") for _ in range(500)]:
            future.result()
    assert values(running) == {"n": 500}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "add"}, 'the choices are "set", "append"'),
        ({"format": "md"}, '"markdown"'),
        ({"digits": -1}, "from 0 to 20"),
        ({"mode": "append"}, "holds str"),
        ({"mode": "increment"}, "needs numbers"),
        ({"mode": "merge"}, "needs dicts"),
    ],
)
def test_mistakes_are_named_and_lose_nothing(options, message):
    with step() as running:
        record("a", "text")
        with pytest.raises((TypeError, ValueError), match=message):
            record("a", 1, **options)
    assert values(running) == {"a": "text"}


def test_scoring_again_derives_afresh_and_cannot_change_what_the_eval_recorded():
    stored = Trial("t", "demo", "c", outputs={"own": Output(1), "seen": Output([1], derived=True)})
    with step(scoring=True, earlier=stored) as running:
        record("seen", 2, mode="append")
        record("seen", 3, mode="append")
        with pytest.raises(ValueError, match="which the eval recorded"):
            record("own", 2)
    assert values(running) == {"own": 1, "seen": [2, 3]}
    assert stored.outputs["seen"].value == [1]


def test_attachments(tmp_path):
    (path := tmp_path / "chart.png").write_bytes(b"\x89PNG")
    with step() as running:
        attach(path)
        attach("notes", "é\ud800")
        attach("raw", bytearray(b"\x00"), media_type="audio/wav")
        record("shots", path, mode="append", format="image")
        record("shots", str(path), mode="append")
        record("shots", "chart.png", mode="append")
        record("clip", "https://example.com/a.mp4", format="video")
    assert {name: (running.blobs[kept.blob], kept.media_type) for name, kept in running.attachments.items()} == {
        "chart.png": (b"\x89PNG", "image/png"),
        "notes": ("é\\ud800".encode(), "text/plain"),
        "raw": (b"\x00", "audio/wav"),
        "shots-1": (b"\x89PNG", "image/png"),
        "shots-2": (b"\x89PNG", "image/png"),
    }
    assert values(running) == {"shots": ["shots-1", "shots-2", "chart.png"], "clip": "https://example.com/a.mp4"}


def test_attachments_that_are_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "large").write_bytes(b"x" * 6)
    with step() as running:
        running.settings = Settings(max_attachment_mb=10 / 10**6)
        attach("small", b"12345")
        with pytest.raises(ValueError, match="over its limit"):
            attach(tmp_path / "large")
        with pytest.raises(FileNotFoundError, match="is not a file"):
            attach(tmp_path / "pipe")
        with pytest.raises(TypeError, match="give bytes, text or a Path"):
            attach("a", {"b": 1})
    assert list(running.attachments) == ["small"]
