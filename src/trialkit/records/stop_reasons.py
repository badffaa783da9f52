"""Why the agent of a benchmark's trial stopped. Whether it finished is measured apart from whether it was right."""

from trialkit.records.trials import Trial

SUBMITTED = "submitted"
"""The stop reason of an agent that finished, and also the name of the score that says so."""
PROVIDER_ERROR = "provider error"
NOT_ATTEMPTED = "not attempted"
"""The stop reason of a trial whose agent never started, as when the task or its sandbox is broken."""


def read_stop_reason(trial: Trial) -> str:
    """Return why a benchmark's agent stopped, or "" for a cancelled trial and for a trial of any other eval."""
    is_benchmark = trial.eval == "bench" and "agent" in trial.variant
    if not is_benchmark or trial.ended == "cancelled":
        return ""
    agent_started = "seconds" in trial.metrics
    if agent_started and "stop" in trial.outputs:
        return str(trial.outputs["stop"].value)
    return NOT_ATTEMPTED if trial.ended == "errored" else ""
