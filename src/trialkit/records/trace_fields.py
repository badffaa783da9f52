"""The names of the fields that the case of an imported trace has."""

INPUT_FIELD = "input"
"""The user's question."""
TRACE_ID_FIELD = "trace_id"
"""The id that the trace has in the system that recorded it."""

QUESTION_NAMES = (INPUT_FIELD, "question", "query", "user_input", "user_message", "message", "prompt", "text")
"""What apps and evals commonly call the user's question, in order of preference."""
