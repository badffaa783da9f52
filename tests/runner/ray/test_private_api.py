"""Guards the driver's use of `get_ray_address_from_environment`, a private function that Ray could change."""

import json
import os
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, version

import pytest

# This runs in its own process, because only the driver's process may import Ray. It connects to nothing.
SCRIPT = """
import json, os, pathlib
from trialkit.runner.ray.driver import get_ray_address_from_environment

addresses = {"nothing": get_ray_address_from_environment(None, None)}

address_file = pathlib.Path(os.environ["RAY_TMPDIR"], "ray", "ray_current_cluster")
address_file.parent.mkdir(exist_ok=True)
address_file.write_text("127.0.0.1:1111")
addresses["file"] = get_ray_address_from_environment(None, None)

os.environ["RAY_ADDRESS"] = "127.0.0.1:2222"
addresses["variable"] = get_ray_address_from_environment(None, None)
print(json.dumps(addresses))
"""


def test_ray_finds_a_cluster_from_its_variable_or_its_address_file_without_connecting(tmp_path):
    try:
        version("ray")
    except PackageNotFoundError:
        pytest.skip("needs Ray")
    env = os.environ | {"RAY_TMPDIR": str(tmp_path)}
    env.pop("RAY_ADDRESS", None)

    process = subprocess.run([sys.executable, "-c", SCRIPT], env=env, cwd=tmp_path, capture_output=True, text=True)

    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout) == {"nothing": None, "file": "127.0.0.1:1111", "variable": "127.0.0.1:2222"}
