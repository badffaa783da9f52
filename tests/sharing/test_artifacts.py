import gzip
import re
import tarfile
import zipfile
from base64 import b64decode, b64encode

from support.in_process import call
from support.servers import WITH_FILES


def test_workspaces_are_left_out_of_the_bundle_and_the_report(project):
    project.eval(WITH_FILES.replace("FACTOR", "2"))
    id = project.run()["run"]

    def holds(*flags):
        path = call(project, "share", "-o", "out", *flags).stdout.strip()
        with tarfile.open(project.root / path) as tarball:
            with zipfile.ZipFile(tarball.extractfile(f"trialkit-{id}/bundle.zip")) as bundle:
                members = b"".join(map(bundle.read, bundle.namelist()))
            report = tarball.extractfile(f"trialkit-{id}/report.html").read()
        pages = gzip.decompress(b64decode(re.search(rb'id="pages">([^<]+)', report)[1]))
        assert b"a note" in members
        return [any(form in each for form in (secret, b64encode(secret))) for each in (members, pages)]

    secret = b"private to the workspace"
    assert holds() == [True, True]
    assert holds("--no-workspaces") == [False, False]
