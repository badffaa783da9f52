"""The statistics of a comparison, on numpy arrays. Nothing else in `analysis` needs numpy.

A `Side` is one eval and variant of one run. A `Pair` is a base side and a head side, with their cases matched up.
A `PairedTest` tests one measure of a pair. A case's *position* is its place in its side's dataset, and its *index*
is its place among a pair's matched cases.
"""
