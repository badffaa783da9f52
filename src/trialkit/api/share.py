"""`trialkit share` and `trialkit fetch`: upload runs to a team server or to S3, and download baselines."""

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

from msgspec.structs import asdict, replace

from trialkit.api.exporting import open_output_file, read_for_export
from trialkit.api.importing import add_to_store
from trialkit.api.share_settings import default_destination, headers_for
from trialkit.api.stored import open_run
from trialkit.config.durations import parse_duration
from trialkit.config.options import decode_options
from trialkit.errors import UsageError
from trialkit.formats.bundles.writer import write_bundle
from trialkit.formats.portable_run import PortableRun
from trialkit.project.config import find_config
from trialkit.project.git import repository_root, resolve_commit
from trialkit.project.repository import identify_repository
from trialkit.records.flags import flag
from trialkit.records.repositories import Repository
from trialkit.records.runs import GitState, Run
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

_MAX_LINK_SECONDS = 7 * 86_400  # S3's own limit for a presigned URL.
_MAX_NAMED_FILES = 10
_ANY_REPOSITORY = "default"
"""Stands in for the repository until a run is sent. The folder's own name may not be a valid one."""


class ConnectionOptions(Record, kw_only=True):
    """The flags that `share` and `fetch` have in common: how to reach the server."""

    repo: Annotated[
        str | None, flag("What", "The repository's name on the server. [default: the run's own, or git's origin]")
    ] = None
    token_file: Annotated[str | None, flag("How", "Read the server's token from this file, not TRIALKIT_TOKEN.")] = None
    headers: Annotated[dict[str, str], flag("How", "An HTTP header to send, as K=V. Repeatable.", "--header")] = {}
    retries: Annotated[int, flag("How", "How many times to retry a request that fails.", ge=0, le=100)] = 4

    def __post_init__(self) -> None:
        for name, value in self.headers.items():
            name_is_valid = re.fullmatch(r"[\w.-]+", name, re.ASCII)
            value_is_valid = value.isascii() and value.isprintable()
            if not name_is_valid or not value_is_valid:
                raise ValueError("a header is NAME=VALUE, in ASCII and on one line")


class ShareOptions(Record, kw_only=True):
    """The flags of `trialkit share`: what to send, and where."""

    to: Annotated[
        str | None, flag("What", "A team server's URL, or s3://BUCKET/PREFIX. [default: TRIALKIT_SHARE_TO, share_to]")
    ] = None
    all: Annotated[bool, flag("What", "Share every run in the history.")] = False
    allow_dirty: Annotated[bool, flag("What", "Share a run even if it was made with uncommitted changes.")] = False
    workspaces: Annotated[bool, flag("What", "Include the files and diffs of sandbox workspaces.")] = True
    replace_grades: Annotated[bool, flag("What", "Let grades that name no reviewer replace older such grades.")] = False
    endpoint: Annotated[str | None, flag("How", "The URL of an S3-compatible service, such as MinIO.")] = None
    expires: Annotated[str | None, flag("How", "How long presigned S3 links stay valid. [default: 7d]")] = None
    output: Annotated[str | None, flag("Output", "Save each run's tarball in this folder.", "--output", "-o")] = None


class ShareResult(NamedTuple):
    """Where one run was shared."""

    run: str
    links: list[str]
    """The first link is to the run's page. If nothing was uploaded, it is the tarball's path."""
    changed: bool = True
    """False if the server already had all of the run."""
    disputed: int = 0
    """The number of uploaded manual grades on which reviewers disagree."""


def share(
    reference: str | None,
    options: ShareOptions,
    connection: ConnectionOptions,
    warn: Callable[[str], None],
    config: str | None = None,
) -> Iterator[ShareResult]:
    """Send one run, or all of them, and yield each result as soon as it is known."""
    if reference and options.all:
        raise UsageError("give a run or --all, not both")
    destination = options.to or None
    if not destination and not options.output:
        destination = default_destination(config)
        if not destination:
            raise UsageError(
                "say where to: --to URL, --to s3://BUCKET/PREFIX, TRIALKIT_SHARE_TO or share_to in the config, "
                "or -o FOLDER"
            )
    send = _choose_sender(destination, options, connection, config)

    with open_run(reference or "last", config) as (store, named_run):
        runs = [named_run]
        if options.all:
            runs = list(store.runs.history())
            runs.reverse()  # Oldest first.
        for run in _shareable_runs(runs, options, warn):
            portable = read_for_export(store, run, config)
            if not options.workspaces:
                portable = strip_workspaces(portable)
            with TemporaryDirectory(prefix="trialkit-") as scratch:
                files = _RunFiles(store, portable, Path(scratch), options.workspaces, run.repository is not None)
                if files.lost_blobs:
                    warn(f"the store has lost attachments of run {run.id}: {len(files.lost_blobs):,}")
                yield send(files)


def _with_configured_headers(connection: ConnectionOptions, destination: str, config: str | None) -> ConnectionOptions:
    headers = headers_for(destination, connection.headers, config)
    return decode_options(asdict(connection) | {"headers": headers}, ConnectionOptions, "share_headers: ")


def _shareable_runs(runs: list[Run], options: ShareOptions, warn: Callable[[str], None]) -> list[Run]:
    """Leave out, with a warning, each run that cannot be shared. It is an error if none remains."""
    shareable = []
    reasons = []
    for run in runs:
        if run.state == "running":
            reasons.append(f"run {run.id} is still running: share it once it has ended")
        elif run.git and run.git.dirty and not options.allow_dirty:
            reasons.append(_explain_dirty_run(run.id, run.git))
        else:
            shareable.append(run)
    if not shareable:
        raise UsageError(reasons[-1])
    for reason in reasons:
        warn(f"left out: {reason}")
    return shareable


def _explain_dirty_run(run_id: str, state: GitState) -> str:
    files = [*state.changes, *(f"{path} (untracked)" for path in state.untracked_files)]
    listing = ", ".join(files[:_MAX_NAMED_FILES])
    if len(files) > _MAX_NAMED_FILES:
        listing += " and more"
    changes = f"uncommitted changes to {listing}" if files else "uncommitted changes"
    return f"run {run_id} was made with {changes}: commit or ignore them and run again, or add --allow-dirty"


class _RunFiles:
    """The files to send for one run, in a scratch folder. The bundle is written at once, and the rest on demand."""

    def __init__(
        self, store: Store, portable: PortableRun, scratch: Path, include_workspaces: bool, is_foreign: bool
    ) -> None:
        self._store = store
        self._portable = portable
        self._include_workspaces = include_workspaces
        self.run_id = portable.run.id
        self.repository = portable.run.repository
        self.is_foreign = is_foreign
        """Whether the run came here from another project or from a server."""
        self._folder = scratch / f"trialkit-{self.run_id}"
        self.bundle = self._folder / "bundle.zip"
        self.report = self._folder / "report.html"
        with open_output_file(self.bundle) as file:
            self.lost_blobs = write_bundle(portable, file, store.secrets)

    def save_tarball(self, folder: Path) -> Path:
        """Write the report and the tables, and pack them with the bundle into a tarball in `folder`."""
        from trialkit.pages.export import render_single_file

        with ExitStack() as stack:
            store = self._store
            if not self._include_workspaces:
                # The report must not show what the bundle leaves out, so it is made from a stripped copy of the run.
                stripped = add_to_store(self._portable, self._folder.with_name("store")).run
                store = stack.enter_context(stripped.open_store())
            run = store.runs.get(self.run_id)
            self.report.write_text(render_single_file(store, run), encoding="utf-8")
            write_tables(store, run, self._folder)
        path = folder / f"{self._folder.name}.tar.gz"
        with open_output_file(path) as file:
            write_tarball(self._folder, file)
        return path


def _choose_sender(
    destination: str | None, options: ShareOptions, connection: ConnectionOptions, config: str | None
) -> Callable[[_RunFiles], ShareResult]:
    """Validate the options, and return the function that sends one run to a folder, a server or a bucket."""
    output = Path(options.output) if options.output else None
    is_s3 = destination is not None and destination.lower().startswith("s3://")
    if not is_s3 and (options.endpoint or options.expires):
        raise UsageError("--endpoint and --expires are for --to s3://BUCKET. A link to a team server never expires.")
    if destination is None:
        return partial(_send_to_folder, output or Path())
    if not is_s3:
        # The repository is chosen for each run, since the run may have come from another project.
        server = connect(destination, replace(connection, repo=connection.repo or _ANY_REPOSITORY), config)
        return partial(_send_to_server, server, bool(connection.repo), output, options.replace_grades)

    link_seconds = parse_duration(options.expires or "7d")
    if not 1 <= link_seconds <= _MAX_LINK_SECONDS:
        raise UsageError(f"--expires {options.expires}: a link to S3 lasts from 1s to 7d")
    endpoint = options.endpoint or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    connection = _with_configured_headers(connection, destination, config)
    bucket = Bucket(destination, _validate_url(endpoint) if endpoint else None, connection.headers, connection.retries)
    return partial(_send_to_bucket, bucket, link_seconds, output)


def _send_to_folder(output: Path, files: _RunFiles) -> ShareResult:
    return ShareResult(files.run_id, [str(files.save_tarball(output))])


def _send_to_server(
    server: "ServerClient", repository_was_given: bool, output: Path | None, replace_grades: bool, files: _RunFiles
) -> ShareResult:
    if output:
        files.save_tarball(output)
    follow_run = ""
    if files.repository and not repository_was_given:
        name = normalize_repository_name(files.repository.name)
        server = server._replace(repository=name, origin=files.repository.origin)
        # A folder's name is only a guess, and another project's run may have been shared with --repo.
        if files.is_foreign or not server.origin:
            follow_run = files.run_id
    receipt = server.upload(files.bundle, replace_grades, follow_run)
    link = server._replace(repository=receipt.repository or server.repository).url_for(f"/runs/{files.run_id}")
    return ShareResult(files.run_id, [link], receipt.changed, receipt.disputed)


def _send_to_bucket(bucket: Bucket, link_seconds: float, output: Path | None, files: _RunFiles) -> ShareResult:
    # This folder is not removed automatically, so that the tarball survives a failed upload.
    folder = output or Path(mkdtemp(prefix="trialkit-share-"))
    tarball = files.save_tarball(folder)
    try:
        tarball_link = bucket.put(f"{files.run_id}/{tarball.name}", tarball, "application/gzip", link_seconds)
        report_link = bucket.put(f"{files.run_id}/report.html", files.report, "text/html; charset=utf-8", link_seconds)
    except (UsageError, TransferError) as error:
        raise type(error)(f"{error}\nThe tarball stays at {tarball}") from None
    if not output:
        shutil.rmtree(folder)
    return ShareResult(files.run_id, [report_link, tarball_link])


def fetch(
    ref: str, url: str | None, path: Path, project: str, connection: ConnectionOptions, config: str | None = None
) -> str:
    """Download the baseline run for a git ref into `path`, and return the commit that it belongs to."""
    url = url or default_destination(config)
    if not url:
        raise UsageError("name the server: give --from URL, or set TRIALKIT_SHARE_TO or share_to in the config")
    server = connect(url, connection, config)
    commit = _baseline_commit(ref, config)
    with TemporaryFile() as download:
        server.download(commit, project, download)
        download.seek(0)
        with open_output_file(path) as file:
            shutil.copyfileobj(download, file)
    return commit


def _baseline_commit(ref: str, config: str | None) -> str:
    """Return the merge base of `ref` and HEAD. A commit id that git lacks, as in a shallow clone, is used as it is."""
    repository = repository_root(find_config(config).root.resolve())
    try:
        looks_like_commit_id = re.fullmatch("[0-9a-f]{7,64}", ref)
        if looks_like_commit_id and not resolve_commit(repository, ref):
            return ref
        if not repository:
            raise UsageError(f'the project is not in a git repository, so "{ref}" names nothing: give a commit\'s id')
        return merge_base(repository, ref)
    except BaselineUnavailable as error:
        raise TransferError(str(error)) from None


def connect(url: str, connection: ConnectionOptions, config: str | None) -> "ServerClient":
    """Return a client for the repository that `--repo` names, or else for the project's."""
    from trialkit.sharing.client import ServerClient

    connection = _with_configured_headers(connection, url, config)
    url = _validate_url(url)
    if connection.repo:
        repository = Repository(connection.repo)
    else:
        repository = identify_repository(find_config(config).root.resolve())
    name = normalize_repository_name(repository.name)
    token = read_token(Path(connection.token_file) if connection.token_file else None)
    return ServerClient(url, name, token, connection.headers, connection.retries, repository.origin)


def _validate_url(url: str) -> str:
    """Return the URL without surrounding space, or raise UsageError."""
    url = url.strip()
    # This check comes first, and does not quote the URL, which may hold a password.
    if re.search(r"[@?#\s]", url):
        raise UsageError("the URL must not contain a space, user, password or query: send those with --header")
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise UsageError(f'"{url}" is not a web address: write https://HOST, with any port and base path')
    return url
