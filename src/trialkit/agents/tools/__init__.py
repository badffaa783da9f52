"""The tools that the agent loop can give a model: Python functions, a file editor, and the tools of MCP servers."""
