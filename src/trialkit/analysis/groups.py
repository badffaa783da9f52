from trialkit.analysis.group_by import Row, group_runs, group_trials, run_status  # noqa: F401
