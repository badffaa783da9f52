import json
from base64 import b64encode
from urllib.parse import quote

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trialkit.masking.secrets import Secrets
from trialkit.values.text import truncate

KEY = "Zq81Lm42Xw73Pk64Vb55Nd46Hs37"
WRAPPERS = [repr, json.dumps, lambda text: json.dumps({"a": text}, ensure_ascii=False), lambda text: repr(f'"{text}')]


@given(st.text("\"'\\é😀/ &", min_size=1, max_size=4), st.lists(st.sampled_from(WRAPPERS), max_size=2))
def test_a_secret_is_masked_however_it_is_quoted(odd, wrappers):
    secret = text = f"head1234{odd}tail5678"
    for wrap in wrappers:
        text = wrap(text)
    stored = msgspec.json.decode(Secrets({"A_KEY": secret}).mask_bytes(msgspec.json.encode([text, quote(secret)])))
    assert all("[masked]" in each and "head1234" not in each and "tail5678" not in each for each in stored)


@pytest.mark.parametrize("before", ["", "\n", "\t", "\x1b", "Bearer%20", "key="])
def test_a_providers_key_is_masked_after_an_escape(before):
    assert Secrets({}).masked([f"{before}sk-{KEY}"]) == [f"{before}[masked]"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("API_KEY_2", KEY),
        ("OPENAI_API_KEY_PROD", KEY),
        ("SECRET_KEY_BASE", KEY),
        ("GEMINI_API_KEYS", KEY),
        ("AWS_SECRET_ACCESS_KEY", f"/{KEY}+aaaaaaaaaa"),
        ("DATABASE_URL", f"postgres://app:{KEY}@db/app"),
        ("PRIVATE_KEY", f"-----BEGIN KEY-----\n{KEY * 2}\n-----END KEY-----"),
    ],
)
def test_secrets_as_people_name_and_write_them(name, value):
    assert KEY not in Secrets({name: value}).masked([value])[0]


@pytest.mark.parametrize("name", ["API_KEY_FILE", "ACCESS_TOKEN_URL", "API_KEY_ID", "MAX_TOKENS", "KEYBOARD"])
def test_variables_that_only_speak_of_secrets_are_left(name):
    assert Secrets({name: KEY}).mask(KEY) == KEY


def test_a_secret_that_a_reason_cuts_short_is_masked():
    assert Secrets({"A_KEY": KEY}).mask(f"{truncate(f'got {KEY}', 25)} and Zq81…") == "got [masked]… and Zq81…"


def test_the_credentials_of_a_request_are_masked_and_its_other_parts_are_not():
    secrets = Secrets({})
    url = "http://me:hunter2hunter2@host/v1?api-version=2026-01-01a&key=abcd1234"
    secrets.add_request(url, {"Authorization": f"Bearer {KEY}", "x-team": "evals-2026"})
    assert secrets.mask(url) == "http://me:[masked]@host/v1?api-version=2026-01-01a&key=[masked]"
    assert secrets.mask(f"{KEY} evals-2026") == "[masked] evals-2026"


@pytest.mark.parametrize("before", ["", "k", "k=", "key"])
def test_a_key_in_bytes_that_are_stored_as_base64_is_masked(before):
    masked = Secrets({"API_KEY": KEY}).mask(b64encode(f"{before}{KEY}".encode()).decode())
    assert "[masked]" in masked and len(masked) <= len("[masked]") + 8
