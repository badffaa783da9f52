"""Warnings about the model calls that a run could not see or read."""

from trialkit.records.run_summaries import VariantSummary
from trialkit.records.runs import Run
from trialkit.values.text import pluralize


def call_warnings(run: Run, results: list[VariantSummary]) -> list[str]:
    """Warn of calls in a format that trialkit cannot parse, and of flags that applied to no call at all."""
    warnings = []
    unread = sum(result.unread_calls + result.judges.unread_calls + result.users.unread_calls for result in results)
    if unread:
        warnings.append(
            f"{pluralize(unread, 'model call')} could not be read: such a call cannot be cached or budgeted, and its "
            "cost and tool calls may be unknown. Use tk.model, tk.gateway or the openai or anthropic SDK's own chat API"
        )

    flags = []
    if run.settings.get("cache") == "only":
        flags.append("--cache only")
    if run.settings.get("budget") is not None:
        flags.append("--budget")
    if flags and not unread and not any(map(_may_have_called_a_model, results)):
        warnings.append(
            f"no model call was seen, so {' and '.join(flags)} applied to none. Calls made at import, in a child "
            "process, over gRPC or with --no-capture are not seen. Send a child's calls through tk.gateway"
        )
    return warnings


def _may_have_called_a_model(result: VariantSummary) -> bool:
    """A call that failed or was refused has no usage, but it errors or cancels its trial."""
    if result.usage.calls or result.judges.usage.calls or result.users.usage.calls or result.counts["cancelled"]:
        return True
    return any(cause.cause.startswith("provider error") for cause in result.causes)
