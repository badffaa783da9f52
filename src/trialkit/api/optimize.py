"""`trialkit optimize`: start a search for a better text, or resume one."""

from importlib.util import find_spec
from typing import Any

from msgspec.structs import asdict, replace

from trialkit.errors import UsageError, quote_names
from trialkit.masking.secrets import MASK
from trialkit.models.providers import resolve_endpoint
from trialkit.optimization.journal import Search, list_searches, open_journal
from trialkit.optimization.request import SearchRequest
from trialkit.optimization.result import OptimizationResult
from trialkit.optimization.scoring import Progress
from trialkit.optimization.target import load_target
from trialkit.project.config import find_config
from trialkit.runs.project import collect_secrets, open_project
from trialkit.runs.session import new_id, open_store
from trialkit.system.installation import install_command
from trialkit.tracing.clock import now

_FLAGS_A_RESUME_MAY_CHANGE = {"budget", "cache", "concurrency", "workers"}


def start_search(request: SearchRequest, config: str | None, progress: Progress) -> OptimizationResult:
    return _run_search(request, None, config, progress)


def resume_search(
    reference: str, given: dict[str, Any], flags: dict[str, Any], config: str | None, progress: Progress
) -> OptimizationResult:
    """Continue the search with an id or id prefix, or the `last`. `given` has the arguments that were typed again."""
    search = _find_search(reference, given.get("eval"), config)
    request = search.request
    stored = asdict(request) | asdict(request.options) | request.flags
    for name, value in (given | flags).items():
        if name not in _FLAGS_A_RESUME_MAY_CHANGE and value != stored.get(name):
            raise UsageError(f"a resumed search keeps its own {name}: leave that out, or start a new search")
    if MASK in str(request):
        raise UsageError(f"search {search.id} cannot be resumed: a flag held a secret, which is not stored")
    return _run_search(replace(request, flags=request.flags | flags), search, config, progress)


def _find_search(reference: str, eval: str | None, config: str | None) -> Search:
    searches = list_searches(find_config(config).store)
    if reference == "last":
        matches = [search for search in searches if eval in (None, search.request.eval)][:1]
    else:
        matches = [search for search in searches if search.id.startswith(reference)]
    if len(matches) != 1:
        ids = quote_names(search.id for search in searches)
        raise UsageError(f'--resume "{reference}" must match one search, and the project\'s searches are: {ids}')
    return matches[0]


def _run_search(
    request: SearchRequest, earlier: Search | None, config: str | None, progress: Progress
) -> OptimizationResult:
    if find_spec("gepa") is None:
        raise UsageError(f"optimize needs the gepa library: {install_command('optimize')}")
    from trialkit.optimization.session import SearchSession

    with open_project(find_config(config), request.project, request.flags) as project:
        resolve_endpoint(
            request.model, project.settings.models
        )  # A misspelt name is reported before anything is spent.
        target = load_target(project, request)
        search = earlier or Search(new_id(), now(), request, target.fingerprint, held_out_run=new_id())
        if search.fingerprint != target.fingerprint:
            raise UsageError(
                f"search {search.id} cannot be resumed, because the eval's code, cases or models have changed since it "
                "started. Undo the change, or start a new search."
            )
        secrets = collect_secrets(project)
        search = replace(search, request=secrets.masked(request))
        with open_store(project) as store, open_journal(project.config.store, search) as journal:
            result = SearchSession(project, store, search, target, journal, progress).run()
        masked_result: OptimizationResult = secrets.masked(result)
        return masked_result
