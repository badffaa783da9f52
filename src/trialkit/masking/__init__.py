"""Keeps API keys and other secrets out of everything that is stored or shown."""
