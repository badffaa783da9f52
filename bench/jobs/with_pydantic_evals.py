"""`with_pydantic_evals.py TASK CONCURRENCY`. Stores the report, and prints the number passed, and of cases."""

import json
import sys
from pathlib import Path

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected
from pydantic_evals.reporting import EvaluationReportAdapter

name, concurrency = sys.argv[1], int(sys.argv[2])
if name == "calling":
    from pydantic_ai import Agent

    agent = Agent("openai-chat:gpt-4.1-mini")


def plain(question):
    return question.upper()


async def awaited(question):
    return question.upper()


async def calling(question):
    return (await agent.run(question)).output


rows = map(json.loads, Path("cases.jsonl").read_text().splitlines())
cases = [Case(name=row["id"], inputs=row["question"], expected_output=row["answer"]) for row in rows]
dataset = Dataset(name=name, cases=cases, evaluators=[EqualsExpected()])
report = dataset.evaluate_sync(globals()[name], max_concurrency=concurrency, progress=False)
Path("report.json").write_bytes(EvaluationReportAdapter.dump_json(report))
print(sum(case.assertions["EqualsExpected"].value for case in report.cases), len(report.cases))
