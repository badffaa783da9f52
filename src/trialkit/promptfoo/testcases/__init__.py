"""Turns the tests of a config into the cases of an eval."""
