import json
import re
from collections import Counter
from hashlib import sha256

import pytest
from support.analyzing import requested_keys

from trialkit.analysis.holdout import is_held_out
from trialkit.generation.passages import MAX_PASSAGE_LENGTH, read_documents
from trialkit.records.cases import Case
from trialkit.records.runs import EvalInfo

EVAL = '''
@tk.eval(cases="cases.jsonl", matrix={"style": ["short"]}, holdout=HOLDOUT)
def support(question, items: list[int], style, verbose=False):
    """Answers a shop's customers."""
    return question

@support.score
def correct(output, answer):
    return bool(answer)
'''
DIMENSIONS = [
    {"name": "topic", "values": ["billing", "delivery"]},
    {"name": "tone", "values": ["calm", "cross", "odd"]},
]


def capable_writer(seen):
    keys = requested_keys(seen)
    if keys == ["dimensions"]:
        return json.dumps({"dimensions": DIMENSIONS})
    unique = sha256(seen.text.encode()).hexdigest()
    return json.dumps({key: [1] if key == "items" else f"{key} {unique}" for key in keys})


@pytest.fixture
def writer(project, provider):
    project.eval(EVAL.replace("HOLDOUT", "None"))
    provider.answer = capable_writer
    return provider


def generate(project, *args, code=0, eval="support"):
    return json.loads(project.cli("generate", eval, "--model", "openai/writer", "--json", *args, code=code).stdout)


def test_first_cases_are_spread_marked_and_runnable_and_never_overwritten(project, writer):
    result = generate(project, "-n", "12", "--cache", "use", "--description", "It sells bicycles.")
    content = (project.root / "cases.jsonl").read_text()
    cases = [json.loads(line) for line in content.splitlines()]
    assert list(cases[0]) == ["id", "question", "items", "answer", "tags", "generated_for", "generated_by"]
    assert (result["count"], result["cases"]) == (12, cases)
    assert all("It sells bicycles." in seen.text and "a shop's customers" in seen.text for seen in writer.requests)
    assert Counter(case["generated_for"]["tone"] for case in cases) == {"calm": 4, "cross": 4, "odd": 4}
    assert len({tuple(case["generated_for"].values()) for case in cases}) == 6
    tags = Counter(tag for case in cases for tag in case["tags"])
    assert tags == {"model-generated": 12, "typical": 7, "awkward": 3, "adversarial": 2}
    assert project.run("--tag", "adversarial")["results"][0]["counts"]["passed"] == 2

    writer.requests.clear()
    assert "never overwrites" in generate(project, "-o", "cases.jsonl", code=2)["error"]
    assert not writer.requests
    assert generate(project, "-n", "1")["file"] == "support_generated.jsonl"
    assert (project.root / "cases.jsonl").read_text() == content


def test_near_duplicates_and_invalid_drafts_are_dropped_and_a_shortfall_is_reported(project, writer):
    def draft(question, answer="a"):
        return json.dumps({"question": question, "items": [], "answer": answer})

    project.write("cases.jsonl", draft("Where is my order?"))
    writer.script(draft("where is my order"), draft("Is it?", " "), "no JSON", draft("Can I pay by card?"))
    writer.answer = lambda seen: draft("Can I pay by cards??")
    result = generate(project, "-n", "3", "--dimension", "topic=a,b", "-j", "1", "-o", "new/more.yaml", code=3)
    assert [case["question"] for case in result["cases"]] == ["Can I pay by card?"]
    assert (result["duplicates"], result["invalid"]) == (5, 1)
    assert "only 1 of 3" in result["warnings"][0]
    assert "Can I pay by card?" in (project.root / "new/more.yaml").read_text()


def test_held_out_cases_are_never_shown_to_the_model(project, writer):
    project.eval(EVAL.replace("HOLDOUT", "0.5"))
    ids = [f"c{number}" for number in range(8)]
    rows = [json.dumps({"id": id, "question": f"[{id}]", "items": [], "answer": "a"}) for id in ids]
    project.write("cases.jsonl", "\n".join(rows))
    generate(project, "-n", "2")
    shown = {id for seen in writer.requests for id in re.findall(r"\[(c\d)]", seen.text)}
    info = EvalInfo("support", "", 0, [], holdout=0.5)
    assert shown
    assert not any(is_held_out(Case(id, "", {}), info) for id in shown)


def test_documents_give_a_passage_and_an_expected_answer(project, writer):
    project.eval('@tk.eval(cases="rag.jsonl")\ndef rag(question, context): ...', name="rag_eval.py")
    project.write("rag.jsonl", "")
    texts = {"returns.md": "Returns take 30 days.", "sub/café.txt": "Café orders ship free."}
    project.write("docs/returns.md", texts["returns.md"])
    project.write("docs/sub/café.txt", "").write_text(texts["sub/café.txt"], encoding="utf-16")
    project.write("docs/scan.pdf", "%PDF")
    result = generate(project, "-n", "2", "--docs", "docs", eval="rag")
    assert {case["source_file"]: case["source_passage"] for case in result["cases"]} == texts
    assert all(case["expected"] and case["context"] == case["source_passage"] for case in result["cases"])
    assert "scan.pdf" in result["warnings"][0]


def test_a_spent_budget_keeps_the_cases_so_far(project, writer):
    project.write("trialkit.toml", '[models.dear]\nmodel = "openai/x"\nprices = {input = 100000.0, output = 0.0}')
    done = project.cli("generate", "support", "--model", "dear", "--budget", "3", "--dimension", "a=b", code=3)
    assert "only 3 of 20 cases were drafted: the budget of $3 is spent" in done.stdout
    assert len((project.root / "cases.jsonl").read_text().splitlines()) == 3


def test_passages_are_exact_parts_of_a_document_and_cover_it(tmp_path):
    text = "\n\n".join(["# Title", "word " * 900, "x" * 4000, "A short end."])
    (tmp_path / "long.md").write_text(text)
    passages = [passage.text for passage in read_documents(tmp_path, excluded=None).passages]
    assert all(passage in text and len(passage) <= MAX_PASSAGE_LENGTH for passage in passages)
    assert Counter("".join("".join(passages).split())) == Counter("".join(text.split()))
