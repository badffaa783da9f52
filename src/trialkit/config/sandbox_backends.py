"""The registry of sandbox backends.

To add a backend, write one module that implements `trialkit.sandbox.backend.Backend`, and list it here. The `--sandbox`
setting, `trialkit doctor`, automatic selection and task planning all follow from this table.

Entries are import paths, so that the settings can list the names without loading any backend.
"""

SANDBOX_BACKENDS: dict[str, str] = {
    "bubblewrap": "trialkit.sandbox.backends.bubblewrap.backend:BubblewrapBackend",
    "docker": "trialkit.sandbox.backends.container.backend:DockerBackend",
    "podman": "trialkit.sandbox.backends.container.backend:PodmanBackend",
    "folder": "trialkit.sandbox.backends.folder:FolderBackend",
}
"""The `module:class` of each backend, by name. Automatic selection tries them in this order."""
