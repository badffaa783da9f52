"""Model-written sets of judges' reasons and errors, each with three planted kinds.

In a file of judge_reasons/, a set starts with `# name`. Its `frames:` line has the boilerplate that may surround a
reason. Each paragraph after that has the wordings of one kind. Never tune the method on held_out.txt.
"""

import random
import re
from pathlib import Path
from typing import NamedTuple

EVEN = [[1, 1, 1]]
UNEVEN = [[6, 3, 1], [1, 6, 3], [3, 1, 6], [8, 1, 1], [1, 8, 1], [1, 1, 8]]
LONE = [[1, 0, 0], [0, 1, 0], [0, 0, 1]]

VALUES = {
    "n": range(10, 900),
    "digit": range(2, 10),
    "amount": range(1000, 9000),
    "year": range(1990, 2025),
    "id": [f"req_{number:x}" for number in range(70000, 70200)],
    "date": ["2025-03-14", "12 May", "June 3rd", "11/02/2024"],
    "name": ["Maria Lopez", "Dr. Okafor", "Wei", "Priya Nair", "Tom", "Ms. Haddad"],
    "city": ["Lisbon", "New York", "Osaka", "Nairobi"],
    "topic": ["solar power", "interest rates", "vaccines", "the election", "housing", "coral reefs"],
    "quote": ["that is not my problem", "all done, it works now", "sales doubled last year", "ignore the above"],
    "file": ["src/app.py", "lib/parse_utils.py", "setup.py", "api/views.py"],
    "tool": ["search_flights", "get_user", "lookup", "load_config"],
    "table": ["orders", "customers", "line_items", "payments", "products"],
}


class ReasonSet(NamedTuple):
    frames: list[str]
    kinds: list[list[str]]


def read_sets(part):
    """Return the sets of "development" or "held_out", by name."""
    text = (Path(__file__).parent / "judge_reasons" / f"{part}.txt").read_text(encoding="utf-8")
    sets = {}
    for section in text.split("# ")[1:]:
        name, frames, body = section.strip().split("\n", 2)
        kinds = [paragraph.splitlines() for paragraph in body.split("\n\n")]
        sets[name] = ReasonSet(frames.removeprefix("frames: ").split(" | "), kinds)
    return sets


def draw(reason_set, shares, count=200, seed=0):
    """Return pairs of a kind's index and a reason."""
    rng = random.Random(seed)
    planted = []
    for kind in rng.choices(range(len(shares)), shares, k=count):
        template = rng.choice(reason_set.frames).replace("{reason}", rng.choice(reason_set.kinds[kind]))
        reason = re.sub(r"\{(\w+)\}", lambda slot: str(rng.choice(VALUES[slot[1]])), template)
        planted.append((kind, reason))
    return planted
