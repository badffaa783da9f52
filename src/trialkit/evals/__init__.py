"""Evals as users write them: the decorator, binding, fixtures and the matrix."""
