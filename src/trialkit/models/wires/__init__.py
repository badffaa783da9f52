"""Wire formats: the shapes of the HTTP requests and replies that model providers use.

`wire_format.py` has the interface and `registry.py` lists the formats. Each format is one module.
"""
