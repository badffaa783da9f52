"""Evals as users write them: the decorator, loading from files, parameter binding, fixtures and the matrix."""
