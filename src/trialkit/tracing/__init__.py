"""The running trial: its steps, spans and outputs, and its way to the host."""
