import pytest
from support.exchanging import imported as imported
from support.exchanging import results_of

from trialkit.formats.otlp.export import export_otlp
from trialkit.formats.otlp.protobuf import convert_request
from trialkit.records.cases import Case
from trialkit.records.failures import Failure
from trialkit.records.outputs import Check
from trialkit.records.scores import Grade
from trialkit.records.spans import ModelCallInfo, Span, spend_by_purpose
from trialkit.records.trials import GradedTrial, Trial
from trialkit.records.usage import Cost, Usage

CALL = ModelCallInfo("m", usage=Usage(calls=1, input_tokens=5, output_tokens=2), cost=Cost(0.5, "estimated"))
SPANS = (Span(1, "m", "model", start=1, call=CALL), Span(2, "m", "model", purpose="judge", start=2, call=CALL))
GOOD = Grade("right", 1.0, True)


def result(case, *grades, **fields):
    fields = {"ended": "returned", "output": "4", "started": 1.0} | fields
    return GradedTrial(Trial(case, "sums", case, {"k": 2}, **fields), grades)


RESULTS = [
    result("passed", GOOD, Grade("style", 0.0, False, required=False), output={"sum": 4}, spans=SPANS),
    result("wrong", Grade("right", 0.0, False)),
    result("failed a check", GOOD, checks=(Check("short", False),)),
    result("plain test", output=None),
    result("awaits a grade", GOOD, Grade("tone", source="manual")),
    result("errored", ended="errored", output=None, error=Failure("system", "KeyError", "k")),
    result("skipped", ended="skipped", output=None),
]


@pytest.mark.parametrize("encoding", ["json", "protobuf"])
def test_an_export_imports_with_its_statuses_outputs_and_usage(imported, tmp_path, encoding):
    path = tmp_path / "export"
    export_otlp("run", [(Case(each.trial.case, "", {"n": 2}), each) for each in RESULTS], path)
    if encoding == "protobuf":
        path.write_bytes(convert_request(path.read_bytes()))
    run = imported(path)
    restored = results_of(run)

    def describe(each):
        return each.trial.eval, each.trial.case, each.trial.variant, each.status, each.trial.output or None

    assert list(map(describe, restored)) == list(map(describe, RESULTS))
    assert spend_by_purpose(restored[0].trial.spans) == spend_by_purpose(SPANS)
    with run.open_store() as store:
        assert store.cases.get_at(run.record.evals[0].dataset, 0).fields["n"] == 2
