"""trialkit's side of every benchmark but those of the openai SDK: `trialkit run ours.py::NAME`."""

import trialkit as tk


def right(output, answer):
    return tk.scorers.exact(output, answer)


@tk.eval(cases="cases.jsonl", fail_under=0)
def plain(question):
    return question.upper()


@tk.eval(cases="cases.jsonl", fail_under=0)
async def awaited(question):
    return question.upper()


@tk.eval(cases="cases.jsonl", fail_under=0)
async def calling(question):
    return (await tk.model("openai/gpt-4.1-mini").chat(question)).text


for each in (plain, awaited, calling):
    each.score(right)
