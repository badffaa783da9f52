"""A project with something on every page: a traced app in two commits, a conversation and hostile text."""

import json

from support.provider import Say

HOSTILE = '<script>window.ran = 1</script><img src=x onerror="window.ran = 1"><think>\x1b[2J'
PAGE = "<svg xmlns='http://www.w3.org/2000/svg' onload='window.ran=1' width='9' height='9'><script>ran=1</script></svg>"
PIXEL = "474946383961010001008000004a7bd0ffffff2c00000000010001000002024401003b"
TOPICS = ["refunds", "delivery", "invoices", "passwords", "returns", "warranty"]

CONFIG = """
[models.small]
model = "openai/small"
prices = {input = 0.25, output = 2}
[models.large]
model = "openai/large"
prices = {input = 1.25, output = 10}
"""

EVAL = """
import app

@tk.eval(cases="questions.jsonl", matrix={"model": ["small", "large"], "style": ["brief", "warm"]}, fail_under=0.6)
async def support(question, days, model, style):
    '''Answers questions on our **policies**.'''
    with tk.span("retrieve", kind="tool", input=question) as span:
        span.set(policy := f"The limit is {days} days.")
    print("retrieved 1 policy")
    tk.record("sources", f"- *{policy}*", format="markdown")
    return await app.answer(model, style, question, policy)

@support.score
def right_days(output, days):
    '''It must state the policy's number of days.'''
    return tk.scorers.number(output, days)

@support.score(required=False)
async def polite(output):
    return await tk.scorers.rubric(output, "Is it polite?", model="small")
"""

APP = """
import trialkit as tk
PROMPT = {prompt!r}
async def answer(model, style, question, policy):
    return (await tk.model(model).chat(question, system=f"{{PROMPT}} Be {{style}}. {{policy}}")).text
"""

OTHERS = f"""
import os, time
HOSTILE = {HOSTILE!r}

@tk.eval(cases=[{{"id": HOSTILE, HOSTILE: HOSTILE}}], matrix={{"axis": [HOSTILE, "plain"]}})
def hostile(axis):
    with tk.span(HOSTILE, input=HOSTILE):
        time.sleep(0.02)
    tk.record(HOSTILE, HOSTILE + " ![x](http://127.0.0.1:9/x.png) [y](javascript:ran=1) **bold**", format="markdown")
    tk.attach("page.html", HOSTILE), tk.attach("picture.svg", {PAGE!r}), print(HOSTILE)
    return HOSTILE + axis
hostile.score(lambda axis: tk.Score(axis == "plain", HOSTILE), name="safe")

def concierge(message):
    with tk.span("book_table", kind="tool", input={{"people": 2}}) as span:
        span.set({{"table": 7}})
    return "Table 7 is yours."

@tk.eval()
async def booking():
    tk.record("plan", bytes.fromhex("{PIXEL}"), format="image")
    return await tk.converse(tk.agent(concierge, version="2"), user=["A table for two, please.", "At eight."])
booking.score(lambda output: tk.scorers.tool_called(output, "book_table"), name="booked")
booking.manual("helpful", "Would you come back?", kind="stars")

@tk.eval(cases=[{{"id": n}} for n in range(4)])
def gated(id):
    while not os.path.exists(f"go-{{id}}") and os.path.exists("hold"):
        time.sleep(0.02)
"""


def _answer(seen):
    if schema := seen.body.get("response_format"):
        fields = schema["json_schema"]["schema"]["properties"]
        return json.dumps({name: field.get("enum", ["It is civil."])[0] for name, field in fields.items()})
    system, number = seen.body["messages"][0]["content"], int(seen.text.split()[-1].strip("#?"))
    days, large = int(system.split()[-2]), seen.body["model"] == "large"
    wrong = number % (11 if large else 4) == 0 or ("Guess" in system and number % 3 == 0)
    text = f"{'Thanks for asking! ' * ('warm' in system)}You have {'about 90' if wrong else days} days for that."
    return Say(text, input=400 + 9 * number, cached=256, output=14 + 10 * ("warm" in system), delay=0.01 + 0.03 * large)


def build(project, provider):
    """Returns the ids of the runs: of the other evals, and of `support` before and after a change for the worse."""
    provider.answer = _answer
    project.env |= provider.env
    questions = [
        {"id": f"q{n}", "question": f"How long do I have for {TOPICS[n % 6]} on order #{n}?", "days": 14 + n}
        for n in range(1, 31)
    ]
    project.write("questions.jsonl", "\n".join(map(json.dumps, questions)))
    project.write("trialkit.toml", CONFIG)
    project.write(".gitignore", "__pycache__\ngo-*\nhold")
    project.eval(EVAL, "support_eval.py")
    project.eval(OTHERS, "others_eval.py")
    runs = []
    for prompt in ("Quote the policy.", "Guess if unsure."):
        project.write("app.py", APP.format(prompt=prompt))
        project.commit(prompt)
        runs += [] if runs else [project.run("others_eval.py", code=1)["run"]]
        runs.append(project.run("support_eval.py", "--cache", "use", "--label", "team=help", code=None)["run"])
    return runs
