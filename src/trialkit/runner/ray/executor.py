"""The executor for `--ray`: a worker pool whose workers run on a cluster's nodes."""

import asyncio
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic

import msgspec

from trialkit.errors import UsageError
from trialkit.records.trials import GradedTrial, Job
from trialkit.runner.executor import ExecutorContext, Outcome, ShutdownReport
from trialkit.runner.mailbox import Mailbox
from trialkit.runner.messages import Broken, FromWorker, ToWorker
from trialkit.runner.pool import Pool
from trialkit.runner.ray.connection import ClusterConnection
from trialkit.runner.ray.file_transfer import FILE_MESSAGE_PREFIX, CoordinatorFileTransfer
from trialkit.runner.ray.frames import Frame
from trialkit.runner.ray.missing_files import explain_missing_file

# A node that has been silent for this long counts as unreachable. This is shorter than the grace period of a worker
# that has timed out, so a lost node is noticed before one of its trials is blamed.
_UNREACHABLE_AFTER_SECONDS = 1.0

# The driver reports a lost node sooner than this, unless the driver itself hangs.
_DRIVER_TIMEOUT_SECONDS = 180.0

_decode_message = msgspec.json.Decoder(FromWorker).decode


class RayExecutor:
    """Runs jobs in a `Pool` whose workers are on the cluster."""

    def __init__(self, context: ExecutorContext, cluster: ClusterConnection) -> None:
        self._setup = context.setup
        self._packing_error = ""
        try:
            archive_id, self._project = cluster.send_project(context.setup)
        except UsageError as error:
            # Only the base's files can fail here, because the head's were packed before the run started.
            self._packing_error = str(error)

        def connect(context: ExecutorContext, receive: Callable[[FromWorker], None]) -> RemoteWorkerLink:
            return RemoteWorkerLink(cluster, archive_id, Path(context.setup.folder), self._project.leaks_file, receive)

        self._pool = Pool(context, connect, cluster.workers)

    async def run(self, job: Job) -> Outcome:
        if self._packing_error:
            return Outcome(GradedTrial(job.new_trial()), halted=self._packing_error, refused=True)

        outcome = await self._pool.run(job)
        explanation = self._find_missing_file(job, outcome)
        if explanation is None:
            return outcome
        # A trial that lacked a file or a module only because it ran on a node is not a result, so the run stops.
        cancelled_trial = msgspec.structs.replace(outcome.result.trial, ended="cancelled")
        return Outcome(GradedTrial(cancelled_trial), outcome.blobs, halted=explanation, refused=True)

    async def close(self, force: bool) -> ShutdownReport:
        return await self._pool.close(force)

    def _find_missing_file(self, job: Job, outcome: Outcome) -> str | None:
        """Return an explanation if one of the job's errors was caused by something that the node lacks."""
        errors: list[object] = [outcome.halted]
        # If a stored trial was only scored again, its own error did not happen on a node.
        only_rescored = job.previous and not job.rerun
        if not only_rescored:
            errors.append(outcome.result.trial.error)
        errors.extend(grade.error for grade in outcome.result.grades)

        for error in errors:
            if not error:
                continue
            explanation = explain_missing_file(str(error), self._setup, self._project)
            if explanation:
                return explanation
        return None


class RemoteWorkerLink:
    """The pool's `Link` to one worker on a node."""

    is_process = True

    def __init__(
        self,
        cluster: ClusterConnection,
        archive_id: int,
        run_folder: Path,
        leaks_file: str,
        receive: Callable[[FromWorker], None],
    ) -> None:
        self._cluster = cluster
        self._worker_id = cluster.next_id()
        self._leaks_file = leaks_file
        self._receive = receive
        self._inbox: Mailbox[Frame] = Mailbox(self._handle_on_event_loop)
        self._file_transfer = CoordinatorFileTransfer(run_folder, self._send_lines)
        self._unsent_lines: list[bytes] = []
        self._last_contact = monotonic()
        self._cause_of_death: str | None = None
        self._node_failed = False
        self._ended = asyncio.Event()
        cluster.listeners[self._worker_id] = self._handle_on_reader_thread
        cluster.send(Frame("start", self._worker_id, str(archive_id).encode()))

    @property
    def is_unreachable(self) -> bool:
        if self._node_failed:
            return True
        return not self._cause_of_death and self._seconds_since_contact() > _UNREACHABLE_AFTER_SECONDS

    def send(self, message: ToWorker) -> None:
        # The messages of one iteration of the event loop are sent in a single frame.
        if not self._unsent_lines:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent_lines.append(msgspec.json.encode(message) + b"\n")

    def cause_of_death(self) -> str | None:
        if not self._cause_of_death:
            if self._cluster.disconnect_reason:
                self._report_broken(self._cluster.disconnect_reason)
            elif self._seconds_since_contact() > _DRIVER_TIMEOUT_SECONDS:
                self._report_broken("the Ray cluster does not answer")
        return self._cause_of_death

    def kill(self) -> None:
        self._cluster.send(Frame("kill", self._worker_id))
        self._file_transfer.close()

    async def wait_closed(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._ended.wait(), 0.5)

    def _seconds_since_contact(self) -> float:
        return monotonic() - self._last_contact

    def _flush(self) -> None:
        self._send_lines(b"".join(self._unsent_lines))
        self._unsent_lines.clear()

    def _send_lines(self, lines: bytes) -> None:
        self._cluster.send(Frame("lines", self._worker_id, lines))

    def _report_broken(self, reason: str) -> None:
        self._inbox.put(Frame("broken", self._worker_id, reason.encode()))

    def _handle_on_reader_thread(self, frame: Frame) -> None:
        """Write any files that a frame carries, and pass the rest to the event loop.

        On this thread, writing files delays no commit, and is done before the trial's result is passed on.
        """
        try:
            if frame.kind == "stderr":
                _write_to_stderr(frame.data)
            elif frame.kind == "leaks":
                Path(self._leaks_file).write_bytes(frame.data)
            elif frame.kind == "lines":
                for line in frame.data.split(b"\n"):
                    if line.startswith(FILE_MESSAGE_PREFIX):
                        self._file_transfer.handle_line(line)
                    else:
                        self._inbox.put(Frame("lines", frame.id, line))
            else:
                self._inbox.put(frame)
        except OSError as error:
            self._report_broken(f"what a node sent cannot be written: {error}")

    def _handle_on_event_loop(self, frame: Frame) -> None:
        self._last_contact = monotonic()
        if frame.kind == "lines":
            try:
                self._receive(_decode_message(frame.data))
            except msgspec.DecodeError as error:
                self._receive(Broken(f"a node's trialkit is not the same as this one: {error}"))
        elif frame.kind != "alive":
            self._handle_worker_end(frame)

    def _handle_worker_end(self, frame: Frame) -> None:
        """Handle a "died", "lost" or "broken" frame. Only "died" can be a trial's fault."""
        self._cause_of_death = frame.data.decode()
        self._node_failed = frame.kind != "died"
        self._cluster.listeners.pop(self._worker_id, None)
        self._file_transfer.close()
        self._ended.set()
        if frame.kind == "broken":
            self._receive(Broken(self._cause_of_death))


def _write_to_stderr(data: bytes) -> None:
    """Write to the process's real standard error, as a local worker would."""
    descriptor = sys.__stderr__.fileno() if sys.__stderr__ else 2
    with suppress(OSError):
        os.write(descriptor, data)
