from trialkit.records.spans import Span
from trialkit.tracing.queries import Spans

TRACE = Spans(
    [
        Span(1, "plan"),
        Span(2, "search[web]", "tool", parent=1, attributes={"tags": ["a"], "gen_ai.x": 1}),
        Span(3, "chat", "model", parent=2),
        Span(4, "search[db]", "tool", error="boom"),
    ]
)


def test_where():
    assert TRACE.where(kind="tool").names == ["search[web]", "search[db]"]
    assert TRACE.where("search[db]") == TRACE.where("sea*", failed=True) == [TRACE[3]]
    assert TRACE.where(tags=("a",), **{"gen_ai.x": 1}) == [TRACE[1]]
    assert TRACE.where("search") == TRACE.where(missing=None) == []


def test_children_come_from_the_whole_trace():
    assert TRACE.where("plan").children().names == ["search[web]"]
    assert TRACE.where("plan").descendants().where(kind="model").names == ["chat"]
    assert TRACE.children(TRACE[1]).names == ["chat"]
    assert TRACE.where("nothing").descendants() == []
