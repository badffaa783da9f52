"""What `promptfoo eval -o FILE.json` writes."""

from collections import Counter
from collections.abc import Iterator

from trialkit.core.scores import Grade
from trialkit.core.spans import Call, Span
from trialkit.core.text import counted
from trialkit.core.trials import Result, Trial
from trialkit.core.usage import Cost, Usage
from trialkit.core.values import canonical, digest, text_of
from trialkit.formats.importing.gathering import Gathering, Json, failure, seconds
from trialkit.models.wires.shapes import count

_ERROR = 2
"""A `failureReason`. A failed assertion also fills `error` in."""


def is_promptfoo(document: Json) -> bool:
    results = document.get("results")
    return isinstance(results, dict) and isinstance(results.get("results"), list) and "stats" in results


def read_promptfoo(document: Json, into: Gathering) -> None:
    rows = sorted(document["results"]["results"], key=lambda row: (row["testIdx"], row["promptIdx"]))
    cases, variants = _cases(rows), _variants(rows)
    started, unchecked = seconds(document["results"].get("timestamp")), 0
    for row in rows:
        (case, fields), column = cases[row["testIdx"]], row["promptIdx"]
        errored = row.get("failureReason") == _ERROR or bool(row.get("error") and not row.get("gradingResult"))
        message, _, stack = text_of(row.get("error") or "").removeprefix("Error: ").partition("\n    at ")
        trial = Trial(
            "",
            "promptfoo",
            case,
            variants[column],
            ended="errored" if errored else "returned",
            output=(row.get("response") or {}).get("output"),
            error=failure(message, stack and f"    at {stack}") if errored else None,
            started=started,
            duration=(row.get("latencyMs") or 0) / 1000,
            spans=tuple(_spans(row, started)),
        )
        grades = () if errored else tuple(_grades(row, into))
        unchecked += not errored and not grades
        into.add(Result(trial, grades), fields, numbered=False)
    if unchecked:
        into.warn(f"{counted(unchecked, 'result')} had no assertions: promptfoo counts a pass, and here it is unscored")


def _cases(rows: list[Json]) -> dict[int, tuple[str, Json]]:
    """Each repeat has a test index of its own, so repeats are known by being the same test."""
    cases: dict[int, tuple[str, Json]] = {}
    tests: dict[str, dict[str, int]] = {}
    for row in rows:
        if row["testIdx"] in cases:
            continue
        test = row["testCase"]
        given, noted = (
            {k: v for k, v in (test.get(part) or {}).items() if k[:1] != "_"} for part in ("vars", "metadata")
        )
        # With no id, this is the one that an eval of ours gives a case with the same fields.
        named = given.get("id", noted.get("id"))
        id = digest(given) if named in (None, "") else text_of(named).strip()
        alike = tests.setdefault(id, {})
        copy = alike.setdefault(canonical([given, test.get("description"), test.get("assert")]), len(alike) + 1)
        described = {"description": test["description"]} if test.get("description") else {}
        cases[row["testIdx"]] = id if copy == 1 else f"{id}-{copy}", described | noted | given
    return cases


def _variants(rows: list[Json]) -> dict[int, Json]:
    """Two providers may differ in nothing but their config."""
    variants, copies = {}, Counter[tuple[str, str]]()
    for column, row in sorted({row["promptIdx"]: row for row in reversed(rows)}.items()):
        provider, prompt = row["provider"].get("label") or row["provider"]["id"], row["prompt"]["label"]
        copies[provider, prompt] += 1
        copy = copies[provider, prompt]
        variants[column] = {"provider": provider if copy == 1 else f"{provider}-{copy}", "prompt": prompt}
    return variants


def _grades(row: Json, into: Gathering) -> Iterator[Grade]:
    """promptfoo's own verdict decides, since a test with a threshold can pass while an assertion fails."""
    graded = row.get("gradingResult") or {}
    if row["success"] and not graded.get("componentResults") and not row["testCase"].get("assert"):
        return
    failed = [part.get("reason") or "" for part in graded.get("componentResults") or () if not part["pass"]]
    reason = graded.get("reason") or ""
    yield Grade("pass", float(row["success"]), row["success"], "\n".join(dict.fromkeys([reason, *failed])))
    yield into.grade("score", row.get("score"), required=False)
    for name, value in (row.get("namedScores") or {}).items():
        yield into.grade(f"named {name}" if name in ("pass", "score") else name, value, required=False)


def _spans(row: Json, started: float) -> Iterator[Span]:
    if response := row.get("response"):
        cost = Cost(row["cost"], "estimated") if row.get("cost") else Cost()  # It writes 0 for a price that it lacks.
        usage = _usage(response.get("tokenUsage") or {}, not response.get("error"))
        call = Call(row["provider"]["id"], usage=usage, cost=cost, cached=bool(response.get("cached")))
        sent, took = [{"role": "user", "content": row["prompt"]["raw"]}], (row.get("latencyMs") or 0) / 1000
        yield Span(
            1, call.model, "model", start=started, duration=took, input=sent, output=response.get("output"), call=call
        )
    if count(judged := (row.get("gradingResult") or {}).get("tokensUsed") or {}, "total"):
        call = Call("grader", usage=_usage(judged, True))
        yield Span(2, call.model, "model", purpose="judge", start=started, duration=0.0, call=call)


def _usage(tokens: Json, answered: bool) -> Usage:
    details = tokens.get("completionDetails")
    parts = (count(details, name) for name in ("cacheReadInputTokens", "cacheCreationInputTokens", "reasoning"))
    return Usage(
        count(tokens, "numRequests") or int(answered), 0, count(tokens, "prompt"), count(tokens, "completion"), *parts
    )
