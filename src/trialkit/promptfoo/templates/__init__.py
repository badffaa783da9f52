"""Nunjucks templates, rendered in Jinja's sandbox with JavaScript's rules for values."""
