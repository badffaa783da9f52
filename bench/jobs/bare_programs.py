"""Runs each case's program with no harness: `bare_programs.py CONCURRENCY`. Prints the number passed, and of cases."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def passes(case):
    (path := Path(f"program-{case['id']}.py")).write_text(case["program"])
    return subprocess.run([os.environ["SYSTEM_PYTHON"], path], stdout=subprocess.PIPE).returncode == 0


with ThreadPoolExecutor(int(sys.argv[1])) as pool:
    results = list(pool.map(passes, map(json.loads, Path("cases.jsonl").read_text().splitlines())))
print(sum(results), len(results))
