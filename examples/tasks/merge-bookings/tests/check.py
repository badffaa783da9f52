from bookings import merge

given = [(8, 9), (1, 6), (2, 3), (6, 7), (12, 14)]
assert merge(given) == [(1, 7), (8, 9), (12, 14)]
assert given == [(8, 9), (1, 6), (2, 3), (6, 7), (12, 14)]
assert merge([]) == []
assert merge([(1, 2), (1, 2)]) == [(1, 2)]
