"""Statistics, as pure functions on numbers. docs/statistics.md explains the methods.

A *unit* is one independent observation: a case, or a cluster of related cases. Its *total* is the sum of its cases'
values, and its *size* is the number of its cases. In a comparison, *base* is the old side and *head* is the new one.
"""
