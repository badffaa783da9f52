from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from trialkit.disk import backed_dict as ledger


@given(st.lists(st.sampled_from(["", "a", "A", "1", "01", "1.0", "é", "a\0b", "a\0c"])), st.integers(0, 5))
def test_it_agrees_with_a_dict_on_either_side_of_its_move_to_disk(keys, room):
    kept, ledger._IN_MEMORY = ledger._IN_MEMORY, room
    try:
        places, counts, firsts, seen = ledger.DiskBackedDict(), ledger.DiskBackedDict(), {}, Counter()
        for at, key in enumerate(keys):
            assert (key in places) == (key in firsts)
            assert places.add(key, f"line {at}") == (key not in firsts)
            assert places.get(key) == firsts.setdefault(key, f"line {at}")
            seen[key] += 1
            assert counts.increment(key) == seen[key]
    finally:
        ledger._IN_MEMORY = kept
