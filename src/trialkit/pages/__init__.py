"""One set of templates for the dashboard, the static site and the single file."""
