"""The assertions about a provider's response other than its output: latency, cost and the finish reason."""

from trialkit.promptfoo.assertions.check import CannotCheck, Check
from trialkit.promptfoo.assertions.results import Result


def latency(check: Check) -> Result:
    milliseconds = check.answer.response.latency_ms
    if milliseconds is None or (check.answer.response.cached and not milliseconds):
        raise CannotCheck("the reply came from the cache, which does not know its latency. Run with --cache off")
    most = check.threshold(0)
    return check.expect(milliseconds <= most, f"take at most {most:g} ms", f"it took {milliseconds:.0f} ms")


def cost(check: Check) -> Result:
    dollars = check.answer.response.cost
    if dollars is None:
        raise CannotCheck("the cost is not known. Give the model a price, or have the provider return its cost")
    if "threshold" not in check.assertion.written:
        return Result(True, dollars)  # The assertion only reports the cost under its `metric`.
    most = check.threshold(0)
    return check.expect(dollars <= most, f"cost at most ${most:g}", f"it cost ${dollars:.2g}")


def finish_reason(check: Check) -> Result:
    reason = check.answer.response.finish_reason
    if not reason and check.assertion.negated:
        raise CannotCheck("the provider gave no finish reason")
    found = f'the reason was "{reason}"' if reason else "the provider gave no reason"
    holds = reason is not None and reason.lower() == check.value.lower()
    return check.expect(holds, f'finish for the reason "{check.value}"', found)
