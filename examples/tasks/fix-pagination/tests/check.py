from pages import page, page_count

assert [page_count(total, 3) for total in (0, 1, 3, 4, 7)] == [1, 1, 1, 2, 3]
assert [page(list("abcdefg"), number, 3) for number in (1, 2, 3)] == [list("abc"), list("def"), ["g"]]
assert page([], 1, 3) == []
for number in (-1, 0, 4):
    try:
        page(list("abcdefg"), number, 3)
    except ValueError:
        continue
    raise AssertionError(f"page {number} does not exist")
