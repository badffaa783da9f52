"""Each group on a run's overview links to exactly the trials that it counts."""

import html
import json
import re
from urllib.parse import parse_qsl, urlsplit

from support.analyzing import capable_reader, run_planted
from support.in_process import call

from trialkit.pages.links import ServerLinks
from trialkit.pages.rendering import render_content
from trialkit.pages.routes import build_page
from trialkit.pages.site import Site
from trialkit.store.database import Store


def test_a_groups_link_selects_its_trials_when_served_and_when_exported(project, provider):
    provider.answer = capable_reader
    run, _ = run_planted(project, failures=15, passes=1, matrix={"model": ["a", "b", "c"]}, holdout=0.2)
    analyzed = []
    for arguments in ((), ("--model", "openai/m"), ("--model", "openai/m", "--ask", "A <b>refund</b>?")):
        groups = json.loads(call(project, "analyze", "--json", *arguments).stdout)["groups"]
        analyzed += [set(group["trials"]) for group in groups]

    with Store(project.root / ".trialkit") as store:
        site = Site(store, ServerLinks())

        def follow_group_links(**query):
            overview = str(render_content(site, build_page(site, f"/runs/{run.id}", query)))
            assert "<b>refund" not in overview
            selected = {}
            for href, label in re.findall(r'<a href="([^"]*group=[^"]*)">(.*?)</a>', overview, re.DOTALL):
                url = urlsplit(html.unescape(href))
                link_query = dict(parse_qsl(url.query))
                page = build_page(site, url.path, link_query).context
                assert page["total"] == int(re.search(r"\d+", re.sub("<.*?>", "", label))[0])
                selected[link_query["group"]] = {row.found.summary.id for row in page["rows"]}
            return selected

        selected = follow_group_links()
        assert all(trials in selected.values() for trials in analyzed)
        assert len(selected) == len(analyzed) + 1  # The held-out failures are a group too.
        assert follow_group_links(only="model=b")

        record = store.runs.get(run.id)
        export = Site(store, ServerLinks(), exported_runs=[record])
        export.exported_trials[run.id] = [site.get_trial(row["id"]) for row in run.trials()]
        rows = build_page(export, f"/runs/{run.id}/trials", {}).context["rows"]
        for name, trials in selected.items():
            assert {row.found.summary.id for row in rows if name in row.labels["group"]} == trials
