"""An app on the openai SDK, under trialkit."""

import openai

import trialkit as tk

client = openai.AsyncOpenAI()


@tk.eval(cases="cases.jsonl", fail_under=0)
async def calling(question):
    reply = await client.chat.completions.create(model="gpt-4.1-mini", messages=[{"role": "user", "content": question}])
    return reply.choices[0].message.content


@calling.score
def right(output, answer):
    return tk.scorers.exact(output, answer)
