"""The bubblewrap backend, which runs the host's own programs in Linux namespaces, with no container engine."""
