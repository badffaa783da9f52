from hypothesis import given, settings
from hypothesis import strategies as st

from trialkit.values.short_names import shorten_names

MODEL = "model=openrouter/meta-llama/Llama-4-Maverick-17B-128E-Instruct-FP8"


def test_names_that_fit_are_unchanged():
    assert shorten_names(["a", "b c", ""], 10) == {"a": "a", "b c": "b c", "": ""}


def test_the_words_that_differ_are_kept_wherever_they_are():
    parts = [(size, prompt) for size in ("17B", "400B") for prompt in ("terse", "chatty")]
    names = [f"{MODEL.replace('17B', size)}, prompt={prompt}, temperature=0" for size, prompt in parts]
    for (size, prompt), short in zip(parts, shorten_names(names, 30).values(), strict=True):
        assert size in short and prompt in short and len(short) <= 30


def test_a_name_that_continues_another_keeps_its_end():
    short, longer = shorten_names([MODEL, f"{MODEL}-turbo"], 24).values()
    assert short.endswith("FP8") and longer.endswith("turbo")


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.text("ab- \n…", max_size=60), unique=True, max_size=8), st.integers(14, 40))
def test_different_names_never_look_the_same(endings, width):
    short_names = shorten_names([MODEL + ending for ending in endings], width).values()
    assert len(set(short_names)) == len(endings)
    assert all(len(name) <= width and "\n" not in name for name in short_names)
