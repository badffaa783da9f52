"""Regression testing with `run --base`.

"Head" is the working tree, and "base" is what it is compared with: a commit, or a stored run. `run.py` is the entry
point. It prepares a `Baseline`, and `paired_run.py` then runs both sides, confirms the regressions and saves the
verdict. The statistics of the comparison are in `analysis/`.
"""
