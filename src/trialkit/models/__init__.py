"""Model calls: wire formats, providers, and the pipeline that every call passes through."""
