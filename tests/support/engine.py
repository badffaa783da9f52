"""Stands in for the docker command, over bubblewrap, so that the scripts sent to a container run in a real shell.

It knows only the flags that trialkit uses, and proves nothing about a real engine. Usage: engine.py STATE ARGUMENT...
"""

import json
import os
import signal
import sys
from pathlib import Path

state, verb, *arguments = sys.argv[1:]
VALUED = {"--name", "--security-opt", "--memory", "--pids-limit", "--network", "--cpus", "--volume", "--entrypoint"}
VALUED |= {"--env-file", "--user", "--tag", "--file"}

with Path(state, "calls.jsonl").open("a") as log:
    log.write(json.dumps([verb, *arguments]) + "\n")

flags = []
while arguments and arguments[0].startswith("--"):
    flag = arguments.pop(0)
    flags.append((flag, arguments.pop(0)) if flag in VALUED else tuple(flag.partition("=")[::2]))


def enter(name, command, env):
    root = Path(state, name)
    line = ["bwrap", "--unshare-user", "--cap-drop", "ALL", "--new-session", "--bind", str(root), "/", "--chdir", "/"]
    for top in ("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives"):
        line += ["--ro-bind-try", top, top]
    line += ["--dev", "/dev", "--bind", f"{root}/shm", "/dev/shm", *json.loads((root / "shm/binds").read_text())]
    env = {"PATH": f"/usr/bin:/bin:/opt:{os.environ['PATH']}", "STAND_IN": name} | env
    os.execvpe("bwrap", line + command, env)


if verb == "run":
    name = dict(flags)["--name"]
    for folder in ("shm", "tmp", "opt"):
        Path(state, name, folder).mkdir(parents=True)
    Path(state, name, "opt/python").symlink_to("/usr/bin/python3")
    binds = [word for flag, value in flags if flag == "--volume" for word in ["--ro-bind", *value.split(":")[:2]]]
    Path(state, name, "shm/binds").write_text(json.dumps(binds))
    enter(name, [dict(flags)["--entrypoint"], *arguments[1:]], {})
elif verb == "exec":
    pairs = [value for flag, value in flags if flag == "--env"]
    pairs += [line for flag, value in flags if flag == "--env-file" for line in Path(value).read_text().splitlines()]
    enter(arguments[0], arguments[1:], dict(pair.split("=", 1) for pair in pairs))
elif verb == "rm":
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if f"STAND_IN={arguments[0]}\0".encode() in (process / "environ").read_bytes():
                os.kill(int(process.name), signal.SIGKILL)
        except OSError:
            continue
