"""Reading datasets, from files and from Python objects, and adding cases to them.

Data passes through three stages:

1. A *row* is whatever a format's reader finds: usually a dict, but possibly a list, a bare value or a Python object.
2. A *record* is a row as a dict of plain data, under the dataset's own field names.
3. A *case* is a record with its fields renamed for the eval, and with an id and a digest.

Rows and records travel with their *location*, such as `cases.csv:12`, which error messages start with.
"""
