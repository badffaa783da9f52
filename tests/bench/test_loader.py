"""Building a benchmark's eval from its saved file."""

import msgspec
import pytest

from trialkit.bench.saved import read_benchmark, save_benchmark
from trialkit.bench.spec import Benchmark, BenchOptions
from trialkit.config.settings import Settings
from trialkit.errors import UsageError
from trialkit.evals.loading import load_evals
from trialkit.project.discovery import find_eval_files

BENCHMARK = Benchmark({}, [{"agent": "nop"}], BenchOptions(judge="openai/j"), "/")


def save_as_the_release_did(benchmark, folder):
    file = folder / "bench_0.py"
    stored = msgspec.json.encode(benchmark).decode()
    file.write_text(f"from trialkit.workflows.bench_eval import define\n\ndefine({stored!r})\n")
    return file


@pytest.mark.parametrize("save", [save_benchmark, save_as_the_release_did])
def test_the_digests_are_those_of_the_release(save, tmp_path, monkeypatch):
    """Otherwise stored benchmarks would not resume, and comparisons with them would report changed scorers."""
    monkeypatch.syspath_prepend(tmp_path)
    file = save(BENCHMARK, tmp_path)

    [eval] = load_evals(file)

    assert read_benchmark(file) == BENCHMARK
    assert eval.call.digest == "52eb05509382eed5"
    assert [scorer.call.deep_digest for scorer in eval.scorers[:2]] == ["cb9958d36b061eff", "c6ec6a975ce9f3d4"]


def test_a_damaged_file_is_refused(tmp_path):
    file = save_benchmark(BENCHMARK, tmp_path)
    file.write_text("{")
    with pytest.raises(UsageError, match="cannot be read as a saved benchmark"):
        load_evals(file)


def test_a_benchmark_runs_in_a_project_that_does_not_include_it(tmp_path):
    file = save_benchmark(BENCHMARK, tmp_path / ".trialkit" / "benchmarks")
    assert find_eval_files(tmp_path, [str(file)], Settings(), only_included=True) == {file: None}
