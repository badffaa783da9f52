"""A project whose results are easy to mix up: evals that share causes and names, and a long tool-calling agent."""

import json
from types import SimpleNamespace

from support.provider import Say

CONFIG = """
[models.small]
model = "openai/small"
prices = {input = 1, output = 2}
[projects.shop]
include = ["shop_eval.py"]
[projects.bank]
include = ["bank_eval.py"]
"""

SHOP = """
import os

CASES = [{"id": n, "question": f"Where is order {n}?"} for n in range(1, 7)]

@tk.eval(cases=CASES, matrix={"tone": ["dry", "warm", "curt"]})
async def orders(id, question, tone):
    tk.metric("lookups", 7 - id)
    if id == 6:
        raise KeyError("no such order")
    return (await tk.model("small").chat(question, system=f"Be {tone}.")).text

@orders.score(pass_at=1)
def right(id, tone):
    if id == 1:
        return tk.Score(0.9996, "all but right")
    return tk.Score(id > 3 or tone == "warm", f"order {id} was misplaced")

@tk.eval(cases=[{"id": n} for n in (1, 11)])
def refunds(id):
    return "start " + "refund " * 9000 + "the-hidden-middle " + "refund " * 9000 + "end"
refunds.score(lambda id: id == 11, name="right")

def read_file(path: str):
    '''Read a file of the repository.'''
    return f"# {path}\\n" + "def total(items):\\n    return sum(item.price for item in items)\\n" * 4

@tk.eval()
async def research():
    messages = [{"role": "system", "content": "You fix bugs."}, {"role": "user", "content": "Why is the total wrong?"}]
    with tk.span("investigate"):
        for turn in range(int(os.environ["TURNS"])):
            reply = await tk.model("small").chat(messages, tools=[read_file])
            messages.append(reply)
            for call in reply.tool_calls:
                with tk.span(call.name, kind="tool", input=call.arguments) as span:
                    span.set(text := read_file(**call.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": text})
    return "Notes. " * 1500 + "The discount is applied twice. " + "Notes. " * 1500

@research.score
async def sound(output):
    return await tk.scorers.rubric(output, "Is the diagnosis sound?", model="small")
"""

BANK = """
import os

@tk.eval(cases=[{"id": n} for n in range(2)])
async def orders(id):
    teller = tk.agent(lambda message: "Done.", name="teller", version=os.environ["VERSION"])
    return await tk.converse(teller, user=["Pay my rent."])
orders.score(lambda output: True, name="paid")
"""


def _answer(seen):
    if schema := seen.body.get("response_format"):
        fields = schema["json_schema"]["schema"]["properties"]
        return json.dumps({name: field.get("enum", ["It holds."])[0] for name, field in fields.items()})
    if seen.body.get("tools"):
        turn = len(seen.body["messages"]) // 2
        return Say(tools=[("read_file", {"path": f"module_{turn}.py"})], input=100 * turn, output=20)
    number = int(seen.text.split()[-1].strip("?"))
    return Say(f"Order {number} is on its way.", input=100 * (number % 3) + number, output=10)


def build(project, provider, turns=55):
    """Returns the ids of a run of the shop, and of two runs of the bank with different versions of its agent."""
    provider.answer = _answer
    project.env |= provider.env | {"TURNS": str(turns)}
    project.write("trialkit.toml", CONFIG)
    project.eval(SHOP, "shop_eval.py")
    project.eval(BANK, "bank_eval.py")
    first_bank = project.run("--project", "bank", env={"VERSION": "1"})["run"]
    shop = project.run("--project", "shop", code=None)["run"]
    bank = project.run("--project", "bank", env={"VERSION": "2"})["run"]
    return SimpleNamespace(shop=shop, first_bank=first_bank, bank=bank)
