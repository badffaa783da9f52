import io
import os
import re
import shutil
import tarfile
import tempfile
from pathlib import Path

import pytest
from support.in_process import call
from support.project import until
from support.servers import CURRENT_KEYS, EXPIRED_KEYS, S3_KEYS, WITH_FILES, ask, free_ports, seaweed


@pytest.fixture(autouse=True)
def own_keys_only(project, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(project.root.parent))
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    project.env["AWS_METADATA_ENDPOINT"] = f"http://127.0.0.1:{free_ports(1)[0]}"
    project.eval(WITH_FILES.replace("FACTOR", "2"))


@pytest.fixture
def endpoint(tmp_path):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on the PATH")
    (tmp_path / "weed").mkdir()
    with seaweed(tmp_path / "weed") as address:
        yield address


def kept_tarball(done):
    return Path(re.search("The tarball stays at (.*)", done.stderr)[1])


def test_links_open_until_they_expire_and_bad_keys_are_refused(project, endpoint):
    id, words = project.run()["run"], ["share", "--to", "s3://results/team/é vals/", "--endpoint", endpoint]
    page, whole = call(project, *words, env=S3_KEYS | {"AWS_ENDPOINT_URL_S3": f"{endpoint}/not"}).stdout.split()
    assert "X-Amz-Expires=604800" in page and not list(project.root.parent.glob("trialkit-*"))
    opened = ask(page, headers={})
    assert (
        opened.status == 200 and opened.headers["Content-Type"].startswith("text/html") and id.encode() in opened.body
    )
    with tarfile.open(fileobj=io.BytesIO(ask(whole, headers={}).body)) as tarball:
        tarball.extractall(project.root / "got", filter="data")
    assert len(project.trials(f"got/trialkit-{id}/bundle.zip")) == 12
    assert ask(page.partition("?")[0], headers={}).status == 403

    brief = call(project, *words, "--expires", "1s", env=CURRENT_KEYS).stdout.split()[0]
    until(lambda: ask(brief, headers={}).status == 403)

    for keys in (S3_KEYS | {"AWS_SECRET_ACCESS_KEY": "not-the-secret-0123"}, EXPIRED_KEYS):
        refused = call(project, *words, env=keys, code=2)
        assert "refused the keys" in refused.stderr and not refused.stdout and kept_tarball(refused).is_file()


def test_a_failed_upload_leaves_the_tarball_and_keys_come_only_from_the_environment(project):
    id = project.run()["run"]
    words = ["share", "--to", "s3://results", "--endpoint", f"http://127.0.0.1:{free_ports(1)[0]}", "--retries", 0]
    assert "looks for keys nowhere else" in call(project, *words, code=2).stderr
    assert "from 1s to 7d" in call(project, *words, "--expires", "8d", env=S3_KEYS, code=2).stderr
    assert "never expires" in call(project, "share", "-o", "out", "--expires", "1d", code=2).stderr
    with tarfile.open(kept_tarball(call(project, *words, env=S3_KEYS, code=3))) as tarball:
        names = {name.removeprefix(f"trialkit-{id}") for name in tarball.getnames()}
    assert names == {"", "/bundle.zip", "/report.html", "/summary.json", "/trials.csv"}
