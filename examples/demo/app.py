"""A travel desk that reads where a customer wants to go. It knows nothing of trialkit."""

import os

import openai

ONE_EXAMPLE = [
    {"role": "system", "content": "Which city does the customer want to travel to? Answer with the city's name alone."},
    {"role": "user", "content": "A return ticket to Rome, please."},
    {"role": "assistant", "content": "Rome"},
]
THREE_EXAMPLES = [
    *ONE_EXAMPLE,
    {"role": "user", "content": "I'm travelling from Atlanta to Los Angeles."},
    {"role": "assistant", "content": "Los Angeles"},
    {"role": "user", "content": "Drop Stockholm, we have decided on Copenhagen."},
    {"role": "assistant", "content": "Copenhagen"},
]

client = openai.OpenAI()


def find_destination(message, prompt):
    reply = client.chat.completions.create(
        model=os.environ["DEMO_MODEL"],
        messages=[*prompt, {"role": "user", "content": message}],
        temperature=0,
        max_completion_tokens=12,
    )
    return reply.choices[0].message.content
