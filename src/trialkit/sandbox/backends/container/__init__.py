"""The Docker and Podman backends. Both use the engine's command line, which is nearly the same for the two."""
