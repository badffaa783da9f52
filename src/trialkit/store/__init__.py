"""The results store: runs, cases, trials and scores in SQLite, with large values in files beside it.

Start with `database.Store`. The tables are defined in `migrations`. Three terms recur in the queries:

- `seq` is a table's integer primary key. `id` is the identifier that users see.
- The `brief` column holds a `TrialSummary`, which statistics and lists need. The full `record` is in another table.
- A trial whose `purpose` is 'system' is one of the run's planned trials. Results count only those.
"""
