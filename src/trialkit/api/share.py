"""`trialkit share` and `trialkit fetch`."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile, mkdtemp
from typing import TYPE_CHECKING, Annotated, NamedTuple
from urllib.parse import urlsplit

from trialkit.api.exchange import keep, replacing
from trialkit.api.stored import opened_run
from trialkit.config.durations import parse_duration
from trialkit.errors import UsageError
from trialkit.formats.bundles.writer import write_bundle
from trialkit.formats.portable_run import PortableRun
from trialkit.formats.store_transfer import read_from_store
from trialkit.project.config import find_config
from trialkit.project.git import git, repository_root, resolve_commit
from trialkit.records.flags import flag
from trialkit.records.runs import Run
from trialkit.regression.worktree import BaselineUnavailable, merge_base
from trialkit.sharing.artifacts import strip_workspaces, write_tables, write_tarball
from trialkit.sharing.errors import TransferError
from trialkit.sharing.protocol import normalize_repository_name
from trialkit.sharing.s3 import Bucket
from trialkit.sharing.tokens import read_token
from trialkit.store.database import Store
from trialkit.values.record import Record

if TYPE_CHECKING:
    from trialkit.sharing.client import ServerClient

_LONGEST_LINK = 7 * 86_400  # S3's own limit.


class Access(Record, kw_only=True):
    repo: Annotated[str | None, flag("What", "The repository's name there. [default: git's origin, or the folder]")] = (
        None
    )
    token_file: Annotated[str | None, flag("How", "Holds the server's token, in place of TRIALKIT_TOKEN.")] = None
    headers: Annotated[dict[str, str], flag("How", "K=V, sent with each request. Repeatable.", "--header")] = {}
    retries: Annotated[int, flag("How", "More tries of a request that fails on the way.", ge=0, le=100)] = 4

    def __post_init__(self) -> None:
        for name, value in self.headers.items():
            if not (re.fullmatch(r"[\w.-]+", name, re.ASCII) and value.isascii() and value.isprintable()):
                raise ValueError("a header is NAME=VALUE, in ASCII and on one line")


class Sharing(Record, kw_only=True):
    to: Annotated[str | None, flag("What", "A server's URL, or s3://BUCKET/PREFIX. [default: TRIALKIT_SHARE_TO]")] = (
        None
    )
    all: Annotated[bool, flag("What", "Every run in the history.")] = False
    allow_dirty: Annotated[bool, flag("What", "Also a run of a tree with uncommitted changes.")] = False
    workspaces: Annotated[bool, flag("What", "Send the files and diffs of sandboxes' workspaces.")] = True
    replace_grades: Annotated[bool, flag("What", "Put this copy's manual grades in place of all the server's.")] = False
    endpoint: Annotated[str | None, flag("How", "The URL of an S3 service that is not Amazon's.")] = None
    expires: Annotated[str | None, flag("How", "How long links to S3 last. [default: 7d]")] = None
    output: Annotated[str | None, flag("Output", "Keep each run's tarball in this folder.", "--output", "-o")] = None


class Shared(NamedTuple):
    run: str
    links: list[str]
    """To the run's page first. Without a destination, the tarball's path."""
    changed: bool = True
    disputed: int = 0
    """Manual grades that the server did not take, since it has others."""


def share(
    reference: str | None, sharing: Sharing, access: Access, warn: Callable[[str], None], config: str | None = None
) -> Iterator[Shared]:
    """Each run, as soon as it has been sent."""
    if reference and sharing.all:
        raise UsageError("give a run or --all, not both")
    to = sharing.to or (None if sharing.output else os.environ.get("TRIALKIT_SHARE_TO"))
    if not (to or sharing.output):
        raise UsageError("say where to: --to URL, --to s3://BUCKET/PREFIX or TRIALKIT_SHARE_TO, or -o FOLDER")
    send = _sender(to, sharing, access, config)
    with opened_run(reference or "last", config) as (store, named):
        for run in _sendable(list(store.runs.history())[::-1] if sharing.all else [named], sharing, warn):
            portable = (
                read_from_store(store, run) if sharing.workspaces else strip_workspaces(read_from_store(store, run))
            )
            with TemporaryDirectory(prefix="trialkit-") as scratch:
                files = _Files(store, portable, Path(scratch), sharing)
                if files.lost:
                    warn(f"the store has lost attachments of run {run.id}: {len(files.lost):,}")
                yield send(files)


def _sendable(runs: list[Run], sharing: Sharing, warn: Callable[[str], None]) -> list[Run]:
    def objection(run: Run) -> str:
        if run.state == "running":
            return f"run {run.id} is still going: share it once it has ended"
        if run.git and run.git.dirty and not sharing.allow_dirty:
            return f"run {run.id} is of a dirty tree, which no commit holds: commit and run again, or add --allow-dirty"
        return ""

    if not (fit := [run for run in runs if not objection(run)]):
        raise UsageError(objection(runs[-1]))
    for reason in filter(None, map(objection, runs)):
        warn(f"left out: {reason}")
    return fit


class _Files:
    """One run's, in a scratch folder."""

    def __init__(self, store: Store, portable: PortableRun, scratch: Path, sharing: Sharing) -> None:
        self.run = portable.run.id
        self._store, self._portable, self._sharing = store, portable, sharing
        self._folder = scratch / f"trialkit-{self.run}"
        self.bundle, self.report = self._folder / "bundle.zip", self._folder / "report.html"
        with replacing(self.bundle) as file:
            self.lost = write_bundle(portable, file, store.secrets)

    def tarball(self, folder: Path) -> Path:
        """Writes the report too."""
        from trialkit.pages.export import render_single_file

        with ExitStack() as stack:
            store = self._store
            if not self._sharing.workspaces:  # The report must not hold what the bundle leaves out.
                store = stack.enter_context(keep(self._portable, self._folder.with_name("store")).run.opened())
            run = store.runs.get(self.run)
            self.report.write_text(render_single_file(store, run), encoding="utf-8")
            write_tables(store, run, self._folder)
        with replacing(path := folder / f"{self._folder.name}.tar.gz") as file:
            write_tarball(self._folder, file)
        return path


def _sender(to: str | None, sharing: Sharing, access: Access, config: str | None) -> Callable[[_Files], Shared]:
    output = Path(sharing.output) if sharing.output else None
    to_s3 = bool(to and to.lower().startswith("s3://"))
    if not to_s3 and (sharing.endpoint or sharing.expires):
        raise UsageError("--endpoint and --expires are for --to s3://BUCKET. A link to a team server never expires.")
    if to is None:
        return lambda files: Shared(files.run, [str(files.tarball(output or Path()))])
    if not to_s3:
        return partial(_to_server, _server(to, access, config), output, sharing.replace_grades)
    if not 1 <= (seconds := parse_duration(sharing.expires or "7d")) <= _LONGEST_LINK:
        raise UsageError(f"--expires {sharing.expires}: a link to S3 lasts from 1s to 7d")
    named = [sharing.endpoint, os.environ.get("AWS_ENDPOINT_URL_S3"), os.environ.get("AWS_ENDPOINT_URL")]
    endpoint = next((_web_address(each) for each in named if each), None)
    return partial(_to_bucket, Bucket(to, endpoint, access.headers, access.retries), seconds, output)


def _to_server(server: "ServerClient", output: Path | None, replace_grades: bool, files: _Files) -> Shared:
    if output:
        files.tarball(output)
    receipt = server.upload(files.bundle, replace_grades)
    return Shared(files.run, [server.url_for(f"/runs/{files.run}")], receipt.changed, receipt.disputed)


def _to_bucket(bucket: Bucket, seconds: float, output: Path | None, files: _Files) -> Shared:
    tarball = files.tarball(output or Path(mkdtemp(prefix="trialkit-share-")))
    try:
        whole = bucket.put(f"{files.run}/{tarball.name}", tarball, "application/gzip", seconds)
        page = bucket.put(f"{files.run}/report.html", files.report, "text/html; charset=utf-8", seconds)
    except (UsageError, TransferError) as error:
        raise type(error)(f"{error}\nThe tarball stays at {tarball}") from None
    if not output:
        shutil.rmtree(tarball.parent)
    return Shared(files.run, [page, whole])


def fetch(ref: str, url: str | None, path: Path, project: str, access: Access, config: str | None = None) -> str:
    """Download the baseline of the merge base of `ref` and HEAD, or of a commit that git lacks. Gives the commit."""
    if not (url := url or os.environ.get("TRIALKIT_SHARE_TO")):
        raise UsageError("name the server: give --from URL, or set TRIALKIT_SHARE_TO")
    server, top = _server(url, access, config), repository_root(find_config(config).root.resolve())
    try:
        unknown = re.fullmatch("[0-9a-f]{7,64}", ref) and not resolve_commit(top, ref)
        if not (unknown or top):
            raise UsageError(f'the project is not in a git repository, so "{ref}" names nothing: give a commit\'s id')
        commit = ref if unknown else merge_base(top, ref)
    except BaselineUnavailable as error:
        raise TransferError(str(error)) from None
    with TemporaryFile() as download:
        server.download(commit, project, download)
        download.seek(0)
        with replacing(path) as file:
            shutil.copyfileobj(download, file)
    return commit


def _server(url: str, access: Access, config: str | None) -> "ServerClient":
    from trialkit.sharing.client import ServerClient

    url, root = _web_address(url), find_config(config).root.resolve()
    origin = re.split("[/:]", (git(root, "remote", "get-url", "origin") or "").strip().rstrip("/"))[-1]
    name = normalize_repository_name(access.repo or origin.removesuffix(".git") or (repository_root(root) or root).name)
    token = read_token(Path(access.token_file) if access.token_file else None)
    return ServerClient(url, name, token, access.headers, access.retries)


def _web_address(url: str) -> str:
    try:
        parts = urlsplit(url := url.strip())
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if re.search(r"[@?#\s]", url):
        raise UsageError("an address has no space, user, password or query: send those with --header")
    if not sound:
        raise UsageError(f'"{url}" is not a web address: write https://HOST, with any port and base path')
    return url
