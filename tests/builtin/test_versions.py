"""A benchmark's version must change whenever its results would.

This pins each version to a digest of the code and the data behind it. If the test fails, decide whether your change can
alter any prompt, request or score. If so, raise `version=` in the benchmark's file. Either way, then update the pin.
"""

import hashlib
import tomllib
from importlib import metadata
from pathlib import Path

import pytest

import trialkit
from trialkit.builtin.sources import find_source
from trialkit.config.eval_loaders import files_by_alias
from trialkit.evals.loading import load_evals

PINS = {
    "bbh": ("1", "8cf93d13f9956860"),
    "gsm8k": ("1", "23ec1007e374c6a9"),
    "humaneval": ("1", "cd230e5c6a560b0a"),
    "ifeval": ("1", "b8df5a98bf6a06b5"),
}
SHARED_CODE = ["builtin/replies.py", "values/thinking.py"]
OWN_CODE = {
    "gsm8k": ["scorers/numeric.py", "scorers/numerals.py", "scorers/reading.py", "scorers/typography.py"],
    "ifeval": ["builtin/instructions.py", "builtin/prose.py"],
}
LIBRARIES = {"ifeval": ["langdetect"]}


def digest_benchmark(name):
    package = Path(trialkit.__file__).parent
    files = [f"builtin/evals/{name}.py", *SHARED_CODE, *OWN_CODE.get(name, [])]
    parts = [(package / file).read_text(encoding="utf-8") for file in files]
    parts += find_source(name).sha256.values()
    parts += [metadata.version(library) for library in LIBRARIES.get(name, [])]
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


@pytest.mark.parametrize("alias", files_by_alias())
def test_the_version_is_that_of_the_code_and_the_data(alias):
    (eval,) = load_evals(files_by_alias()[alias])
    assert (eval.version, digest_benchmark(eval.name)) == PINS[eval.name], __doc__
    assert eval.fail_under == {"pass_rate": 0}


def test_users_get_the_same_version_of_a_library_that_decides_scores():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    for library in LIBRARIES["ifeval"]:
        assert f"{library}=={metadata.version(library)}" in project["dependencies"]
