"""Pages draw axis values that are not text."""

import re
from urllib.request import urlopen


def test_the_pages_of_a_run_whose_axes_are_not_text(project):
    project.eval("""
        @tk.eval(cases=[{"id": 1}], matrix={"k": [7, 0.5], "strict": [True], "seed": [None]})
        def demo(k, strict, seed):
            assert k == 7
    """)
    run = project.run(code=1)["run"]
    site = project.start("view", "--port", "0").stdout.readline().strip().rstrip("/")

    def read(path):
        return urlopen(site + path).read().decode()

    for path in ("", "/cases", "/review", "/trials"):
        assert run in read(f"/runs/{run}{path}")
    assert "k=7" in read(f"/compare?head={run}&by=k")
    assert run in read("/eval?name=demo")
    trial = re.search(r"/trials/\w+", read(f"/runs/{run}/trials?status=passed"))[0]
    assert re.search(r"k=\s*7", read(trial))
