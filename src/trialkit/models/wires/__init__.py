"""Wire formats: the shapes of the HTTP requests and replies that model providers use.

`wire_format.py` has the interface and `registry.py` lists the formats. Each format is one module.
"""

from trialkit.models.wires.registry import WIRE_FORMATS as _ALL  # ALIAS

chat, responses, anthropic, embeddings = _ALL  # ALIAS
