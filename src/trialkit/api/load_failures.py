"""Records a project that failed to load as a failed run with no evals, so that the history does not hide it."""

from typing import Any

from trialkit.analysis.summary import summarise
from trialkit.api.stored_run import StoredRun
from trialkit.project.config import Config
from trialkit.records.runs import Run
from trialkit.runs.project import read_shared_settings
from trialkit.runs.session import new_id
from trialkit.store.database import Store
from trialkit.tracing.clock import now
from trialkit.version import VERSION


def record_load_failure(config: Config, project: str, error: str, flags: dict[str, Any]) -> StoredRun:
    settings = read_shared_settings(config, flags)
    run = Run(
        id=new_id(),
        started=now(),
        finished=now(),
        state="finished",
        evals=[],
        project=project,
        labels=settings.labels,
        temporary=settings.temporary,
        load_errors={project or config.root.name: error},
        version=VERSION,
    )
    with Store(config.store, create=True) as store:
        store.runs.save(run)
        store.runs.save(run, summarise(store, run))
    return StoredRun.load(config.store, run.id)
