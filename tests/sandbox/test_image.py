import asyncio
import shutil
from pathlib import Path

import pytest
from support.sandboxes import lay_out

from trialkit.errors import OutsideError, UsageError

DOCKERFILE = r"""
    # syntax=docker/dockerfile:1
    ARG TAG=24.04
    from --platform=linux/amd64 ubuntu:${TAG}
    LABEL a=b
    ENV HOME_DIR=/srv/site GREETING="hello there" LITERAL='$HOME'
    ENV PATH="/opt/tools:${PATH}" \
        # a comment inside
        LEVEL=${MISSING:-low}
    ENV OLD style value
    WORKDIR $HOME_DIR
    WORKDIR work
    COPY data/ .
    COPY *.txt notes/
    COPY ["a b.txt", "renamed"]
    COPY --chmod=755 tool /opt/tools/
    COPY <<END /etc/motd
    $GREETING
    END
    RUN tool > made && echo $((1<<2)) "<<NOT" >> made
    RUN ["touch", "exec form"]
    RUN <<END
    head -c 8 /dev/urandom | od -x > /stamp
    END
    CMD ["ignored"]
"""
CONTEXT = {"data/x/y": "y", "data/skip": "", ".dockerignore": "data/skip", "a b.txt": "ab", "tool": "echo $GREETING"}


@pytest.mark.parametrize("windows", [False, True])
async def test_a_dockerfile_is_applied_once(opened, tmp_path, windows):
    file = lay_out(tmp_path, CONTEXT | {"Dockerfile": DOCKERFILE}) / "Dockerfile"
    if windows:
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    first, second = await asyncio.gather(opened(dockerfile="Dockerfile"), opened(dockerfile="Dockerfile"))
    assert first.workdir == "/srv/site/work" and "base image ubuntu:24.04 was not used" in first.notes[0]
    assert set((await first.snapshot()).tree) == {"x", "x/y", "notes", "notes/a b.txt", "renamed", "made", "exec form"}
    ran = await first.run('cat made /etc/motd; echo "$LITERAL|$LEVEL|$OLD|$TAG"; rm made')
    assert ran.output == "hello there\n4 <<NOT\nhello there\n$HOME|low|style value|\n"
    assert await first.read("/stamp") == await second.read("/stamp") and await second.run("test -e made")


async def test_an_edited_context_is_built_again(opened, tmp_path):
    for text in ("old", "new"):
        lay_out(tmp_path, {"Dockerfile": "FROM x\nCOPY a /a", "a": text})
        assert await (await opened(dockerfile="Dockerfile")).read("/a") == text


async def test_spaces_may_follow_the_end_of_a_here_document(opened, tmp_path):
    lay_out(tmp_path, {"Dockerfile": "FROM x\nRUN cat > /a <<END \none\nEND \t\nRUN echo two >> /a"})
    assert await (await opened(dockerfile="Dockerfile")).read("/a") == "one\ntwo\n"


async def test_usr_is_an_overlay_of_each_sandboxs_own(opened, tmp_path, overlays):
    lay_out(tmp_path, {"Dockerfile": "FROM x\nRUN echo built > /usr/local/bin/trialkit-test-tool"})
    first, second = await opened(dockerfile="Dockerfile"), await opened(dockerfile="Dockerfile")
    assert await first.run("echo changed > /usr/local/bin/trialkit-test-tool")
    assert await second.read("/usr/local/bin/trialkit-test-tool") == "built\n"
    assert not Path("/usr/local/bin/trialkit-test-tool").exists()


async def test_an_old_bubblewrap_says_what_it_cannot_do(opened, tmp_path, engines):
    refusal = "echo 'bwrap: Unknown option --overlay-src' >&2; exit 1"
    engines.script("bwrap", f'case "$*" in *--overlay-src*) {refusal};; esac; exec {shutil.which("bwrap")} "$@"')
    lay_out(tmp_path, {"a/Dockerfile": "FROM x\nRUN touch /made", "b/Dockerfile": "FROM x\nRUN touch /usr/made"})
    assert await (await opened(dockerfile="a/Dockerfile")).run("test -e /made")
    with pytest.raises(OutsideError, match=r"(?s)Dockerfile:2: RUN failed.*needs bubblewrap 0\.11"):
        await opened(dockerfile="b/Dockerfile")


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("COPY --from=other /uv /uv", "COPY --from=other"),
        ("COPY --chown=app a a", "COPY --chown=app"),
        ("RUN --mount=type=secret,id=a true", "RUN --mount=type=secret"),
        ("USER app", "USER app"),
        ('ENTRYPOINT ["serve"]', "ENTRYPOINT"),
        ("FROM y", "a second FROM"),
        ("RUN <<EOF\ntrue\nWORKDIR /lost", "<<EOF is never ended"),
        ("ADD data.tar.gz /", "ADD of a URL or an archive"),
    ],
)
async def test_what_cannot_be_honoured_is_refused_by_name(opened, tmp_path, line, named):
    lay_out(tmp_path, {"Dockerfile": f"FROM x\n\n{line}"})
    with pytest.raises(UsageError, match=f"Dockerfile:3: {named}"):
        await opened(dockerfile="Dockerfile")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("RUN echo why; exit 7", "exited with 7\nwhy"),
        ("COPY ../outside /x", "is not in"),
        ("COPY link /x", "a link that leaves"),
        ("RUN sleep 99", "took over"),
    ],
)
async def test_a_failed_build_is_an_error_of_the_task(opened, tmp_path, line, message):
    lay_out(tmp_path, {"env/Dockerfile": f"FROM x\n{line}", "outside": ""})
    (tmp_path / "env/link").symlink_to(tmp_path / "outside")
    with pytest.raises(OutsideError, match=message) as raised:
        await opened(dockerfile="env/Dockerfile", build_timeout=0.3 if "sleep" in line else 60)
    assert raised.value.source == "task"
