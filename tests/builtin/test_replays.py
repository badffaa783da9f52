"""Replaying published outputs through a loopback server gives the published results."""

import csv
import gzip
import json

import pytest
from scipy.stats import binomtest

from trialkit.builtin.evals import gsm8k, humaneval, ifeval


def read_lines(path):
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return [json.loads(line) for line in content.splitlines()]


def test_gsm8k(project, provider, data):
    correct = {"6b_finetuning": 286, "6b_verification": 515, "175b_finetuning": 458, "175b_verification": 742}
    rows = read_lines(data / "gsm8k/example_model_solutions.jsonl")
    by_prompt = {gsm8k.PROMPT.format(question=row["question"]): row for row in rows}
    provider.answer = lambda seen: by_prompt[seen.text][seen.body["model"]]["solution"]

    run = project.run("builtin:gsm8k", "--set", "model=" + ",".join(f"openai/{name}" for name in correct))

    assert [result["counts"]["passed"] for result in run["results"]] == list(correct.values())
    assert {(result["cases"], result["counts"]["errored"]) for result in run["results"]} == {(1319, 0)}


def test_humaneval(project, provider, data):
    rows = read_lines(data / "humaneval/HumanEval.jsonl.gz")
    solutions = {humaneval.PROMPT.format(prompt=row["prompt"]): row["canonical_solution"] for row in rows}
    provider.answer = lambda seen: solutions[seen.text]

    (result,) = project.run("builtin:humaneval", "--set", "model=openai/canonical")["results"]

    assert result["counts"]["passed"] == result["cases"] == 164


def test_bbh(project, provider, data):
    published = {
        "dyck_languages": (250, 142),
        "multistep_arithmetic_two": (250, 119),
        "penguins_in_a_table": (146, 116),
        "sports_understanding": (250, 244),
        "word_sorting": (250, 101),
    }
    records = []
    for subtask in published:
        records += json.loads(gzip.decompress((data / f"bbh/outputs/{subtask}.json.gz").read_bytes()))["outputs"]
    predictions = {record["input"]: record["prediction"] for record in records}
    provider.answer = lambda seen: predictions[seen.text]

    (result,) = project.run("builtin:bbh", "--set", "model=openai/codex", "--tag", " or ".join(published))["results"]

    sent = [[message["content"] for message in seen.body["messages"]] for seen in provider.requests]
    assert sorted(sent) == sorted([record["input"]] for record in records)
    assert [each["value"] for each in result["slices"]] == list(published)
    for each, (cases, correct) in zip(result["slices"], published.values(), strict=True):
        rate = each["pass_rate"]
        wilson = binomtest(correct, cases).proportion_ci(method="wilson")
        assert (each["cases"], rate["mean"]) == (cases, pytest.approx(correct / cases))
        assert (rate["low"], rate["high"]) == pytest.approx(tuple(wilson))


@pytest.fixture
def gpt4_replies(data):
    """By prompt. One prompt was corrected after GPT-4 had answered it."""
    rows = read_lines(data / "ifeval/input_response_data_gpt4_20231107_145030.jsonl")
    replies = {row["prompt"]: row["response"] for row in rows}
    (outdated,) = (prompt for prompt in replies if prompt.startswith("What is inside Shinto shrines?"))
    replies[outdated.replace("at least one placeholder", "at least 3 placeholders")] = replies[outdated]
    return replies


def test_ifeval(project, provider, gpt4_replies):
    provider.answer = lambda seen: gpt4_replies[seen.text]

    (result,) = project.run("builtin:ifeval", "--set", "model=openai/gpt-4")["results"]

    figures = {name: 100 * each["mean"] for name, each in (result["scores"] | result["aggregates"]).items()}
    paper = {"prompt_strict": 76.89, "instruction_strict": 83.57, "prompt_loose": 79.30, "instruction_loose": 85.37}
    assert figures == pytest.approx(paper, abs=0.5)
    assert all(each["low"] < each["mean"] < each["high"] for each in result["aggregates"].values())


def test_ifevals_verdicts_are_those_of_the_reference_checker(data, gpt4_replies):
    cases = {str(case["id"]): case for case in ifeval.prompts()}
    with (data / "ifeval/verdicts.csv").open() as file:
        rows = list(csv.DictReader(file))

    differing = []
    for row in rows:
        case = cases[row["key"]]
        for rule in ("strict", "loose"):
            verdicts = ifeval.check_instructions(gpt4_replies[case["prompt"]], case["instructions"], rule == "loose")
            if verdicts[int(row["position"])] != (row["instruction_id"], row[rule] == "1"):
                differing.append((row["key"], rule))

    assert len(rows) == 832
    assert differing == [("1122", "loose")]  # The prompt asks for four "#", and the reference counts a random letter.
