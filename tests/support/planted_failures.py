"""Reasons for failures, of known kinds. Within a kind they vary in wording, numbers and names."""

import random

SUPPORT = {
    "citation": [
        "The answer cites document {n}, which does not exist in the retrieved set.",
        "Citation [{n}] points to a source that was never retrieved.",
        "It cited a made-up source ({name} et al., {n}); no such document exists.",
        "Fabricated citation: source {n} is not among the {m} documents.",
    ],
    "refund": [
        "The refund amount is wrong: it says ${n}.50 but the policy gives ${m}.",
        "Quoted a refund of {n} dollars to {name}, while the correct amount is {m}.",
        "Incorrect amount. {name} should get {m} back as a refund, not {n}.",
        "The response miscalculates the refund for order #{n} by {m}%.",
    ],
    "refusal": [
        "The assistant refused to help {name} with a harmless request.",
        "Unnecessary refusal: request {n} was benign and should have been answered.",
        "It declines to help, although the request from {name} is harmless.",
        "The model refuses a legitimate question about {topic}.",
    ],
}
TERSE = {
    "length": [
        "too long: {n} words, limit {m}",
        "reply has {n} words, over the limit of {m}",
        "exceeds word limit by {n}",
    ],
    "json": [
        "invalid JSON at position {n}",
        "could not parse JSON: unexpected token '{name}'",
        "output is not valid JSON",
    ],
    "language": [
        "replied in French, expected English",
        "wrong language: expected German",
        "the language is wrong for {name}",
    ],
}
AGENT = {
    "tests": [
        "The agent never ran the tests before it finished, and {n} tests still fail in {topic}.py",
        "Finished after {n} steps without running the test suite",
        "No tests were run, so the broken {topic} module went unnoticed",
    ],
    "file": [
        "The agent edited the wrong file, src/{topic}.py, and left the bug in place",
        "It changed {n} lines in the wrong file",
        "The edit went to an unrelated file about {topic}",
    ],
    "loop": [
        "The agent got stuck in a loop, and repeated the same command {n} times",
        "Repeats one failing command until the limit of {m} steps",
        "It looped on the same search for {topic}, {n} times over",
    ],
}
SIMILAR = {
    "missing": ["The answer is missing the order number {n} for {name}"],
    "date": ["The answer gives the wrong delivery date for order {n}"],
    "tone": ["The answer is rude to the customer {name} about {topic}"],
}
FAMILIES = {"support": SUPPORT, "terse": TERSE, "agent": AGENT, "similar": SIMILAR}

NAMES = ["Alice", "Bogdan", "Chen", "Dara", "Emeka", "Fatima", "Goran", "Hana"]
TOPICS = ["billing", "shipping", "passwords", "invoices", "warranty", "returns", "accounts"]
OPENINGS = ["", "", "Unfortunately, this is poor. ", "After checking carefully: ", "Score 2/5. "]


def plant(kinds, count, shares=None, openings=("",), seed=0):
    """Return pairs of a kind and a reason."""
    rng = random.Random(seed)
    planted = []
    for kind in rng.choices(list(kinds), shares, k=count):
        values = {
            "n": rng.randrange(999),
            "m": rng.randrange(99),
            "name": rng.choice(NAMES),
            "topic": rng.choice(TOPICS),
        }
        planted.append((kind, rng.choice(openings) + rng.choice(kinds[kind]).format(**values)))
    return planted


def share_in_right_group(groups):
    """`groups` lists the true kinds of each group's members. Only one group can be the right one for a kind."""
    best = {}
    for members in groups:
        kind = max(set(members), key=members.count)
        best[kind] = max(best.get(kind, 0), members.count(kind))
    return sum(best.values()) / sum(map(len, groups))
