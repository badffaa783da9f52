"""The one path that every model call takes. Start with `model_call.py`."""
