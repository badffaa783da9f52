import re
import tomllib

import msgspec
import pytest

import trialkit as tk
from trialkit.config.settings import Settings
from trialkit.errors import OutsideError

DATE = r"\d{4}-\d\d-\d\d"


async def ask(run, system, question="hello", model="openai/m"):
    with run.trial():
        return (await tk.model(model).chat(question, system=system)).text


async def explain_miss(run, *args, **options):
    with pytest.raises(OutsideError) as raised:
        await ask(run, *args, **options)
    return str(raised.value)


def suggested_setting(message):
    return tomllib.loads(re.search(r"cache_ignore = \[.*\]", message)[0])


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ("2026-01-31", "2026-02-01"),
        ("2026-01-31T09:30:00.123+00:00", "2026-01-31T09:30:07.9+00:00"),
        ("Saturday, January 31, 2026 at 9:30 AM", "Sunday, February 1, 2026 at 10:02 PM"),
        ("31 Jan 2026", "1 Feb 2026"),
        ("31/01/2026", "1/2/2026"),
        ("1769851800.5", "1769851807.25"),
        ("0b0e8f3c-7a1d-4c5e-9f2a-1b2c3d4e5f60", "f47ac10b-58cc-4372-a567-0e02b2c3d479"),
        ("0b0e8f3c7a1d4c5e9f2a1b2c3d4e5f60 on 2026-01-31", "f47ac10b58cc4372a5670e02b2c3d479 on 2026-02-01"),
    ],
)
async def test_the_setting_that_a_miss_suggests_makes_it_a_hit(provider, new_run, then, now):
    provider.script("old", "recorded")
    await ask(new_run(cache="use"), f"It is {then} here.")
    replay = new_run(cache="only")
    setting = suggested_setting(await explain_miss(replay, f"It is {now} here."))
    assert [suggested_setting(warning) for warning in replay._host.list_warnings()] == [setting]

    assert "recorded before cache_ignore" in await explain_miss(new_run(cache="only", **setting), f"It is {now} here.")
    await ask(new_run(cache="use", **setting), f"It is {then} here.")
    assert then in provider.requests[-1].body["messages"][0]["content"]
    assert await ask(new_run(cache="only", **setting), f"It is {now} here.") == "recorded"


async def test_any_other_difference_is_a_miss_with_no_suggestion(provider, new_run):
    await ask(new_run(cache="use"), "Today is 2026-01-31.")
    assert "cache_ignore" not in await explain_miss(new_run(cache="only"), "Today is 2026-02-01.", "goodbye")
    await ask(new_run(cache="use", cache_ignore=[DATE]), "Today is 2026-01-31.")
    assert "goodbye" in await explain_miss(
        new_run(cache="only", cache_ignore=[DATE]), "Today is 2026-02-01.", "goodbye"
    )


@pytest.mark.parametrize("patterns", [[], [DATE]])
async def test_the_date_in_a_models_name_always_counts(provider, new_run, patterns):
    await ask(new_run(cache="use", cache_ignore=patterns), "Hi.", model="openai/gpt-4o-2024-08-06")
    message = await explain_miss(new_run(cache="only", cache_ignore=patterns), "Hi.", model="openai/gpt-4o-2024-11-20")
    assert "model was" in message and "cache_ignore" not in message


async def test_a_pattern_cannot_cut_a_secret_so_that_it_escapes_masking(provider, new_run):
    secret = "sk-abcdefghijkl2026-01-31mnopqrstuvwx"
    provider.script(f"It is {secret}")
    run = new_run(cache="use", cache_ignore=[DATE])
    await ask(run, f"Never say {secret}")
    assert not any("abcdefghijkl" in path.read_text() for path in (run.store.root / "cache").rglob("*.json"))


async def test_a_run_that_records_warns_only_about_the_recordings_of_earlier_runs(provider, new_run):
    first = new_run(cache="use")
    await ask(first, "Today is 2026-01-30.")
    await ask(first, "Today is 2026-01-31.")
    second = new_run(cache="use")
    await ask(second, "Today is 2026-02-01.")
    (warning,) = second._host.list_warnings()
    assert (first._host.list_warnings(), len(suggested_setting(warning)["cache_ignore"])) == ([], 1)


def test_an_invalid_pattern_is_refused():
    with pytest.raises(ValueError, match=r"cache_ignore has '\(a', which is not a regular expression"):
        msgspec.convert({"cache_ignore": ["(a"]}, Settings)
