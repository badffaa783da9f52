import re


def test_the_skill_that_init_writes_has_an_example_that_runs(project, provider):
    project.cli("init", code=0)
    (skill,) = {(project.root / folder / "skills/trialkit/SKILL.md").read_text() for folder in (".claude", ".agents")}
    project.write("math_eval.py", re.search(r"```python\n(.*?)```", skill, re.DOTALL)[1])
    project.write("questions.jsonl", '{"question": "2 + 3", "answer": 5}')
    provider.answer = lambda seen: "It is 5."
    assert project.run("math_eval.py")["results"][0]["counts"]["passed"] == 3
