"""The settings and their types. `project/` reads them from files, flags and the environment."""
