"""Find the part of an agent's work that its tests can see, and that a copy of the workspace does not hold."""

import posixpath

from trialkit.errors import quote_names
from trialkit.sandbox.sandbox import Sandbox
from trialkit.sandbox.tree import FileTree, Snapshot
from trialkit.tasks.outside_changes import OutsideChanges, has_services, is_temporary
from trialkit.tasks.plan import TaskPlan
from trialkit.values.jsonable import to_jsonable
from trialkit.values.text import truncate


class UnkeptWork:
    """Collects the reasons why an attempt could not be graded again from its kept workspace."""

    def __init__(self, plan: TaskPlan, sandbox: Sandbox) -> None:
        self.reasons: list[str] = []
        self.has_temporary_files = False
        self._plan = plan
        self._workdir = sandbox.portable_path("")
        self._outside: OutsideChanges | None = None

        step = plan.task.steps[-1]
        is_shared = step.verifier is not None and plan.verifier_specs[-1] is None
        if len(plan.task.steps) > 1:
            self.reasons.append("the task has several steps, and only the last step's workspace is kept")
        elif step.verifier and (step.verifier.collect or step.verifier.other_services):
            self.reasons.append("the verifier collects the state of the task's services, which is not kept")
        elif is_shared and has_services(plan):
            self.reasons.append("the tests share the task's services, whose state is not kept")
        elif is_shared and not plan.spec.capabilities.isolated:
            self.reasons.append("the tests shared the host with the agent")
        elif is_shared:
            self._outside = OutsideChanges(sandbox)

    async def start(self) -> None:
        """Call this just before the agent starts."""
        if self._outside:
            await self._outside.start()

    async def check_sandbox(self, workspace: Snapshot) -> None:
        """Call this when the agent has finished, with the snapshot that will be kept."""
        if workspace.left_out:
            self._add("the snapshot left out", workspace.left_out)
        if self._outside is None:
            return

        processes = await self._outside.list_new_processes()
        if processes is None:
            self.reasons.append("the processes that the agent may have left running could not be listed")
        elif processes:
            self._add("the agent left processes running:", [truncate(process, 80) for process in processes])
        paths = await self._outside.list_changed_paths()
        if paths is None:
            self.reasons.append("`find` could not list what the agent changed outside the workspace")
            return
        kept_paths = {self._workdir, *(posixpath.join(self._workdir, path) for path in workspace.tree)}
        paths = [path for path in paths if path not in kept_paths and "/.pytest_cache" not in path]
        self.has_temporary_files = any(map(is_temporary, paths))
        lasting_paths = [path for path in paths if not is_temporary(path)]
        if lasting_paths:
            self._add("the agent changed files that are not kept:", lasting_paths)

    def check_transfer(self, trees: dict[str, FileTree]) -> None:
        """Call this with the folders that a separate verifier receives."""
        outside = [folder for folder in trees if not f"{folder}/".startswith(f"{self._workdir}/")]
        if outside:
            self._add("the tests received artifacts that are not kept, from", outside)

    def _add(self, reason: str, names: list[str]) -> None:
        self.reasons.append(f"{reason} {quote_names(to_jsonable(names), 3)}")
