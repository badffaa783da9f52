"""Runs with planted kinds of failure, and a scripted model that reads them as a capable one would."""

import json
import re

from support.planted_failures import SUPPORT, plant

import trialkit as tk

CAUSES = {"citation": "Invents a source", "refund": "Wrong amount", "refusal": "Refuses"}


def run_planted(project, failures=200, passes=10, **options):
    """Return the run, and each failing case's true kind. A trial's output names its kind."""
    planted = [*plant(SUPPORT, failures), *[("fine", "")] * passes]
    reasons = {f"c{number}": reason for number, (_, reason) in enumerate(planted)}
    kinds = {f"c{number}": kind for number, (kind, _) in enumerate(planted)}

    @tk.eval(cases=[{"id": id} for id in kinds], name="support", **options)
    async def support(id, model=None):
        return f"reply to [{id}] is of kind {kinds[id]}"

    @support.score
    async def judge(id):
        return tk.Score(not reasons[id], reasons[id])

    config = project.root / "trialkit.toml"
    config.touch()
    return tk.run(support, config=config), kinds


def requested_keys(seen):
    return list(seen.body["response_format"]["json_schema"]["schema"]["properties"])


def capable_reader(seen):
    keys = requested_keys(seen)
    evidence = re.search(r"is of kind (\w+)", seen.text)
    if keys == ["causes"]:
        return json.dumps(
            {"causes": [{"name": CAUSES[kind], "description": f"About {kind}."} for kind in ("citation", "refund")]}
        )
    if keys == ["problem"]:
        return json.dumps({"problem": evidence[0]})
    if keys == ["notes", "quotes"]:
        return json.dumps({"notes": "Read.", "quotes": [evidence[0]] if evidence else ["never said"]})
    if '"yes", "no"' in seen.body["messages"][0]["content"]:
        label = "yes" if evidence[1] == "refund" else "no"
    else:
        label = "other" if evidence[1] == "refusal" else CAUSES[evidence[1]]
    return json.dumps({"quote": evidence[0], "reason": "It says so.", "label": label})
