import shutil
from pathlib import Path


def test_the_rag_example_runs_offline_and_blames_retrieval(project):
    example = Path(__file__).resolve().parents[1] / "examples/rag"
    shutil.copytree(example, project.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    project.run()
    (failed,) = project.trials("--status", "failed")
    assert (failed["case"], failed["scores"]["recall"]) == ("synonym", 0)
