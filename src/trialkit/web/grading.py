"""The forms that save grades and add scores. The dashboard and the team server both use them."""

import threading
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import parse_qsl

from aiohttp import web

from trialkit.analysis.manual_grades import CLEAR, find_target_grades, get_own_review, parse_review
from trialkit.analysis.queries import FoundTrial
from trialkit.api.added_scores import add_score
from trialkit.api.grades import GradeInput, store_grades
from trialkit.errors import UsageError
from trialkit.pages.query import get_int
from trialkit.pages.site import Page, Site
from trialkit.records.runs import Run
from trialkit.store.added_scores import with_added_scores
from trialkit.views.reviews import format_review_grade
from trialkit.web.responses import SECURITY_HEADERS, SiteOpener, redirect, run_view

Form = Mapping[str, str]

_write_locks: dict[Path, threading.Lock] = {}


class _GradedElsewhere(UsageError):
    """The reviewer's grade is no longer the one that their page showed."""


def get_write_lock(store_folder: Path) -> threading.Lock:
    """Return the lock by which this process's writers take turns. A run's own lock would refuse the second one."""
    return _write_locks.setdefault(store_folder, threading.Lock())


async def handle_grade(open_site: SiteOpener, request: web.Request) -> web.Response:
    """Save a grade or a note. review.js asks for JSON, and a plain form gets a redirect."""
    form = await _read_form(request)
    wants_json = request.headers.get("Accept") == "application/json"

    def view(site: Site) -> Page | web.Response:
        try:
            with get_write_lock(site.store.root):
                next_url = _save_grade(site, form)
        except UsageError as error:
            return _refuse(site, form, error, wants_json)
        if wants_json:
            return web.json_response({"next": next_url}, headers=SECURITY_HEADERS)
        return redirect(next_url)

    return await run_view(open_site, "/grade", view)


async def handle_add_score(open_site: SiteOpener, request: web.Request) -> web.Response:
    form = await _read_form(request)

    def view(site: Site) -> web.Response:
        run = site.get_run(form.get("run", ""))
        _check_can_grade(site, run)
        stars = (get_int(form, "stars") or 0) if form.get("stars") else None
        with get_write_lock(site.store.root):
            add_score(site.store, run, form.get("name", ""), form.get("question", ""), stars)
        return redirect(site.url(f"/runs/{run.id}/review"))

    return await run_view(open_site, "/add-score", view)


async def _read_form(request: web.Request) -> Form:
    fields = await request.post()
    return {name: value for name, value in fields.items() if isinstance(value, str)}


def _check_can_grade(site: Site, run: Run) -> None:
    if not site.can_grade(run):
        raise UsageError(f"run {run.id} is still running. Grade it when it has ended.")


def _save_grade(site: Site, form: Form) -> str | None:
    """Store the form's grade or, if it has none, its note. Return the URL of the page to show next."""
    trial = site.get_trial(form.get("trial", ""))
    _check_can_grade(site, trial.run)
    reviewer = site.reviewer or form.get("reviewer")
    if not reviewer:
        raise UsageError("a grade needs a reviewer: give your name in the run's Review tab")
    grade = form.get("grade", "").strip()
    note = form.get("note")
    if grade:
        _check_not_graded_elsewhere(site, trial, form, reviewer)
        note = note or None  # A blank note beside a grade does not erase the earlier one.
    elif note is None:
        raise UsageError("the form has neither a grade nor a note")

    grade_input = GradeInput(grade, form.get("score", ""), note, trial.summary.id)
    store_grades(site.store.root, [grade_input], reviewer, trial.run.id)
    return _choose_next_url(site, trial, form, advance=grade not in ("", CLEAR))


def _check_not_graded_elsewhere(site: Site, trial: FoundTrial, form: Form, reviewer: str) -> None:
    """Refuse to replace a grade that the page did not show, such as one that was given in another tab."""
    if "seen" not in form:
        return
    info = with_added_scores(site.store, trial.run).evals[trial.key.eval]
    result = trial.result()
    for target in find_target_grades(info, result, form.get("score", "")):
        current = format_review_grade(get_own_review(result, target.measure, reviewer))
        new = format_review_grade(parse_review(info, target, form["grade"]))
        if current and current not in (form["seen"], new):
            raise _GradedElsewhere(
                f'you had already graded "{target.measure}" as {current}, perhaps in another tab. '
                "To change that, give your grade again."
            )


def _choose_next_url(site: Site, trial: FoundTrial, form: Form, advance: bool) -> str | None:
    """The forms in the review queue carry the queries of their own page and of the next."""
    if "stay" not in form:
        return site.url(f"/trials/{trial.summary.id}")
    query = form["advance"] if advance and "advance" in form else form["stay"]
    return site.links.page_url(f"/runs/{trial.run.id}/review", dict(parse_qsl(query)))


def _refuse(site: Site, form: Form, error: UsageError, wants_json: bool) -> web.Response:
    if not wants_json:
        raise error
    reply: dict[str, str | None] = {"error": f"Not saved: {error}"}
    status = 400
    if isinstance(error, _GradedElsewhere):
        # The page is drawn again, so that it shows the grade that it missed.
        reply["next"] = _choose_next_url(site, site.get_trial(form["trial"]), form, advance=False)
        status = 409
    return web.json_response(reply, status=status, headers=SECURITY_HEADERS)
