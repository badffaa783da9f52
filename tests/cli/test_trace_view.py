import io

from trialkit.cli.terminal import console, show
from trialkit.cli.trial_view import trial_view
from trialkit.records.cases import Case
from trialkit.records.outputs import Attachment, Log, Output
from trialkit.records.spans import ModelCallInfo, Span, ToolCall
from trialkit.records.trials import GradedTrial, Trial
from trialkit.records.usage import Cost, Usage


def drawn(**fields):
    file = io.StringIO()
    show(
        console(file), *trial_view(Case("c", "d", {}), GradedTrial(Trial("t", "demo", "c", ended="returned", **fields)))
    )
    return file.getvalue()


def test_a_conversation_with_tools():
    usage, cost = Usage(1, 0, 1000, 30, 800, 0, 20), Cost(0.5, "estimated")
    asked = [{"role": "user", "content": [{"type": "text", "text": "Where?"}, {"type": "image_url", "image_url": {}}]}]
    first = ModelCallInfo("m", "", usage, cost, tool_calls=(ToolCall("look", {"at": 1}),), seconds=2.0)
    again = [*asked, {"role": "tool", "content": "Rome"}]
    text = drawn(
        spans=(
            Span(1, "agent"),
            Span(2, "m", "model", 1, duration=2.0, input=asked, output="", call=first),
            Span(3, "look", "tool", 1, duration=0.01, error="KeyError: \x1b[2J"),
            Span(
                4,
                "m",
                "model",
                1,
                duration=0,
                input=again,
                output="[b]Rome",
                call=ModelCallInfo("m", "", usage, cost, True),
            ),
        )
    )
    assert text[text.index("Model calls") :].splitlines() == [
        "Model calls",
        "  system  2 calls (1 replayed), 2,000 tokens in (1,600 cache read), 60 out (40 reasoning), "
        "cost ~$0.5000 (~$1.00 when first made)",
        "",
        "Trace",
        "└── agent  step, unfinished",
        "    ├── m  model, 2.0 s, 1,000 tokens in (800 cache read), 30 out (20 reasoning), cost ~$0.5000, 15 tokens/s",
        "    │     user: Where?",
        "    │       [image]",
        '    │     calls: look({"at": 1})',
        "    ├── look  tool, 10 ms",
        "    │     KeyError: \\x1b[2J",
        "    └── m  model, 0.00 ms, replayed, 1,000 tokens in (800 cache read), 30 out (20 reasoning), cost ~$0.5000",
        "          [the 1 message above]",
        "          tool: Rome",
        "          out: [b]Rome",
    ]


def test_outputs_attachments_and_logs():
    text = drawn(
        outputs={"a": Output(3, "Quality", "stars"), "secret": Output(1, hide="always")},
        attachments={"a.png": Attachment("0", 2500, "image/png")},
        logs=(Log(0.5, "log", "low", {"level": "WARNING", "logger": "app"}), Log(1, "stdout", "x\n" * 5000)),
    )
    assert "Quality  ★★★☆☆" in text and "secret" not in text
    assert "a.png  image/png, 2.5 kB" in text
    assert "0.500 s  warning  app: low" in text and "[3,001 more lines" in text


def test_a_trace_that_is_long_and_deep():
    spans = tuple(Span(n, "s", parent=n - 1 if n < 300 else None) for n in range(1, 1101))
    assert "and 100 more spans" in drawn(spans=spans)
