import json
import subprocess

import pytest
from ruamel.yaml import YAML

from trialkit.api.init import WORKFLOW_FILE, init
from trialkit.system.installation import install_command

COMMIT = "0123456789abcdef0123456789abcdef01234567"
GIT = {"vcs_info": {"vcs": "git", "commit_id": COMMIT, "requested_revision": "main"}}


@pytest.fixture
def installed_from(tmp_path, monkeypatch):
    """Put a record of trialkit's installation ahead of the real one."""

    def install(origin):
        folder = tmp_path / "site/trialkit-1.0.dist-info"
        folder.mkdir(parents=True)
        (folder / "METADATA").write_text("Name: trialkit\nVersion: 1.0\n")
        if origin:
            (folder / "direct_url.json").write_text(json.dumps(origin))
        monkeypatch.syspath_prepend(folder.parent)

    return install


def run_install_step(folder):
    """Write the workflow, and run its step that installs trialkit with a pip that prints its arguments."""
    init(folder)
    steps = YAML().load(folder / WORKFLOW_FILE)["jobs"]["evals"]["steps"]
    (step,) = [step for step in steps if step.get("name") == "Install trialkit"]
    script = 'pip() { echo "$@"; }; ' + step["run"]
    return subprocess.run(["/bin/sh", "-c", script], env=dict(step["env"]), capture_output=True, text=True)


@pytest.mark.parametrize(
    ("origin", "source"),
    [
        ({"url": "https://example.com/a/kit.git"} | GIT, f"git+https://example.com/a/kit.git@{COMMIT}"),
        ({"url": "https://me:token@example.com/kit"} | GIT, f"git+https://example.com/kit@{COMMIT}"),
        ({"url": "ssh://git@example.com/kit"} | GIT, f"git+ssh://git@example.com/kit@{COMMIT}"),
        ({"url": "https://h.test/all", "subdirectory": "k"} | GIT, f"git+https://h.test/all@{COMMIT}#subdirectory=k"),
        ({"url": "https://example.com/kit.whl", "archive_info": {}}, "https://example.com/kit.whl"),
    ],
)
def test_the_workflow_and_the_hints_name_the_source(installed_from, tmp_path, origin, source):
    installed_from(origin)
    assert install_command("ray") == f"pip install 'trialkit[ray] @ {source}'"
    assert run_install_step(tmp_path).stdout == f"install trialkit @ {source}\n"


@pytest.mark.parametrize(
    ("origin", "hint"),
    [
        (None, "pip install 'trialkit[s3] @ git+URL@COMMIT', with the URL and commit"),
        ({"url": "file:///my%20kit", "dir_info": {"editable": True}}, "pip install -e '/my kit[s3]'"),
        ({"url": "file:///kit", "dir_info": {}}, "pip install 'trialkit[s3] @ file:///kit'"),
        ({"url": "file:///kit"} | GIT, f"pip install 'trialkit[s3] @ git+file:///kit@{COMMIT}'"),
        ({"url": "https://h.test/${{x}}"} | GIT, "pip install 'trialkit[s3] @ git+https://h.test/${{x}}@"),
    ],
)
def test_without_a_usable_source_the_workflow_says_what_to_fill_in(installed_from, tmp_path, origin, hint):
    installed_from(origin)
    assert install_command("s3").startswith(hint)
    done = run_install_step(tmp_path)
    assert done.returncode != 0
    assert done.stdout == ""
    assert "TRIALKIT_SOURCE: fill it in" in done.stderr
