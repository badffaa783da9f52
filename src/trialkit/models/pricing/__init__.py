"""The prices of models, and the cost of a call."""
