"""Reads the prompts of a config, and renders them with the variables of a test."""
