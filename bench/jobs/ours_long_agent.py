"""An agent on the openai SDK that sends its whole conversation with every call, for `TURNS` turns."""

import os
import random

import openai

import trialkit as tk

client = openai.OpenAI()


def read_page(number: int) -> str:
    """Return 2.1 kB of random text, which the server repeats. Ordinary prose would compress much better."""
    return random.Random(number).randbytes(1060).hex(" ", 4)[:2100]


@tk.eval(cases="cases.jsonl")
def long_agent(question, trial):
    turns = int(os.environ["TURNS"])
    messages = [{"role": "system", "content": question}]
    for turn in range(turns):
        messages.append({"role": "user", "content": read_page(turn)})
        # `post` skips the SDK's slow validation of each message, which is not what is being measured.
        reply = client.post("/chat/completions", body={"model": "gpt-4.1-mini", "messages": messages}, cast_to=object)
        messages.append(reply["choices"][0]["message"])
    assert len(trial.calls[-1].input) == 2 * turns
