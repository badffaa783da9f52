"""Nunjucks templates.

Nunjucks has Jinja's syntax and JavaScript's values. So Jinja parses a template, and `interpreter.py` walks the tree.
That is also the sandbox: no template is compiled, and none can reach an attribute of a Python object.
"""
