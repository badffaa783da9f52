"""The eval loader for promptfoo configs."""

from pathlib import Path
from typing import Any

from trialkit.config.matrix import Matrix
from trialkit.datasets.source import CaseSource, PreparedCases
from trialkit.errors import LoadError
from trialkit.evals.definition import Eval
from trialkit.evals.parameters import UserFunction
from trialkit.project.config import find_config
from trialkit.project.git import file_digest
from trialkit.promptfoo.documents.files import relative_name
from trialkit.promptfoo.js_values import stringify
from trialkit.promptfoo.providers.http import HttpProvider
from trialkit.promptfoo.providers.scripts import ScriptProvider
from trialkit.promptfoo.selection import allows_prompt
from trialkit.promptfoo.suite import Suite
from trialkit.promptfoo.testcases.prepared import describe_request
from trialkit.promptfoo.trials import SuiteTrials
from trialkit.values.jsonable import digest


def load_config_file(file: Path) -> list[Eval]:
    """Return the one eval that a config defines."""
    suite = Suite(file)
    trials = SuiteTrials(suite)
    name = _name_eval(file)
    options = suite.options

    # The code of these functions is the same for every config, so their digests are made from the config's content.
    call = UserFunction(trials.run, "eval", name)
    call.where = str(suite.config.position)
    call.doc = str(suite.config.get("description") or "")
    call.digest = _digest_settings(suite, [describe_request(suite.defaults), suite.defaults.get("vars")])
    warnings = [suite.secrets.mask(warning) for warning in suite.context.problems.list_warnings()]
    files = sorted(suite.context.files - {file})

    eval = Eval(
        name=name,
        call=call,
        file=file,
        cases=CaseSource(PreparedCases([test.case for test in suite.tests], warnings)),
        matrix=_build_matrix(suite),
        tags=_list_tags(suite.config.get("tags", [])),
        repeats=options.repeats,
        timeout=options.timeout,
        fail_under=None if options.fail_under is None else {"pass_rate": options.fail_under},
        conditions={relative_name(path, file.parent): file_digest(path) for path in files},
        required_paths=dict.fromkeys(map(str, files), ()),
        source_files=files,
        secrets=sorted(suite.context.secrets),
        running_apps=[name for name, target in suite.targets.items() if isinstance(target.provider, HttpProvider)],
        concurrency=_choose_concurrency(suite),
        is_sequential=suite.uses_earlier_answers or any(test.options.get("runSerially") for test in suite.tests),
        binds_fields=False,
    )
    # With no assertion at all, nothing is checked. Like any eval with no scorer, it then has no verdict.
    if not all(test.checks.is_empty for test in suite.tests):
        _add_scorers(eval, suite, trials)
    return [eval]


def _add_scorers(eval: Eval, suite: Suite, trials: SuiteTrials) -> None:
    eval.score(trials.check_assertions, name="pass", partial=False)
    eval.score(trials.report_scores, name="assertions", required=False, partial=False)
    assertions_digest = digest({test.case.id: test.checks.digest for test in suite.tests})
    for scorer in eval.scorers:
        scorer.call.where = eval.call.where
        scorer.call.deep_digest = assertions_digest


def _name_eval(file: Path) -> str:
    """Many configs have the same file name, so the name comes from the path in the project: "evals.support"."""
    root = find_config(None).root.resolve()
    path = file.relative_to(root) if file.is_relative_to(root) else Path(file.name)
    parts = [part for part in (*path.parent.parts, path.stem) if part != "promptfooconfig"]
    return ".".join(parts).replace("promptfooconfig.", "") or "promptfoo"


def _build_matrix(suite: Suite) -> Matrix:
    """Each label's value is a digest, by which a comparison sees that a provider or a prompt was edited."""
    providers = {name: _digest_settings(suite, target.written) for name, target in suite.targets.items()}
    prompts = {
        name: _digest_settings(suite, [prompt.template, prompt.config]) for name, prompt in suite.prompts.items()
    }
    cells = []
    for provider_name, target in suite.targets.items():
        for prompt_name, prompt in suite.prompts.items():
            if allows_prompt(target, prompt):
                cells.append({"provider": provider_name, "prompt": prompt_name})
    if not cells:
        raise LoadError(f'{suite.config.position}: the "prompts" of the providers select no prompt')
    return Matrix({"provider": providers, "prompt": prompts}, cells=cells)


def _digest_settings(suite: Suite, settings: Any) -> str:
    """A new key does not change a result, so keys are left out."""
    return digest(suite.secrets.mask(stringify(settings)))


def _choose_concurrency(suite: Suite) -> int | None:
    if suite.options.delay_ms:  # A delay between calls means nothing unless they are made one at a time.
        return 1
    providers = [target.provider for target in suite.targets.values()]
    limits = [provider.workers for provider in providers if isinstance(provider, ScriptProvider)]
    return min(filter(None, [suite.options.concurrency, *limits]), default=None)


def _list_tags(tags: dict[str, Any] | list[Any]) -> list[str]:
    if isinstance(tags, dict):
        return [f"{key}:{value}" for key, value in tags.items()]
    return [str(tag) for tag in tags]
