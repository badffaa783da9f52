"""Public results, as numbers to test statistics on."""

import csv
import json


def gsm8k_passes(shared):
    """For each system, 1 or 0 for each question."""
    lines = (shared / "data/gsm8k/example_model_solutions.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in lines]
    return {name: [int(row[name]["is_correct"]) for row in rows] for name in rows[0] if name[0].isdigit()}


def tau_rewards(shared):
    """For each task, the rewards of its four trials."""
    tasks = {}
    for row in csv.DictReader((shared / "data/tau-bench/gpt-4o-airline-rewards.csv").read_text().splitlines()):
        tasks.setdefault(row["task_id"], []).append(int(float(row["reward"])))
    return list(tasks.values())


def reference(shared, name):
    return json.loads((shared / "data" / name / "reference.json").read_text())


def differences(base, head):
    return [(after - before, 1) for before, after in zip(base, head, strict=True)]


def flips(broken, fixed, cases):
    return [(-1, 1)] * broken + [(1, 1)] * fixed + [(0, 1)] * (cases - broken - fixed)
