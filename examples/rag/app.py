"""A help desk that answers from its own articles. It needs no model: its answer quotes the best passage."""

import re

PASSAGES = {
    "returns": "You can return an unused item within 30 days of delivery.",
    "refunds": "A refund reaches your card 5 days after we receive the item that you return.",
    "shipping": "Standard shipping takes 3 days, and is free for orders over 50 euros.",
    "express": "Express shipping arrives the next day, and costs 12 euros.",
    "warranty": "Every bicycle frame has a warranty of 5 years.",
    "hours": "The help desk is open from Monday to Friday, from 9 to 17.",
}
COMMON_WORDS = {"a", "and", "do", "does", "for", "how", "i", "is", "my", "of", "the", "to", "what", "when"}


def find_words(text):
    return set(re.findall(r"\w+", text.lower())) - COMMON_WORDS


def retrieve(question, count=3):
    """Return the ids of the passages that share the most words with the question, best first."""
    shared_words = {name: len(find_words(question) & find_words(text)) for name, text in PASSAGES.items()}
    matches = [name for name in PASSAGES if shared_words[name]]
    return sorted(matches, key=shared_words.get, reverse=True)[:count]


def answer(question):
    retrieved = retrieve(question)
    text = "I could not find that."
    if retrieved:
        text = f"{PASSAGES[retrieved[0]]} [{retrieved[0]}]"
    return {"answer": text, "retrieved": retrieved}
