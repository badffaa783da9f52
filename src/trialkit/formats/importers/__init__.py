"""Importers turn other tools' results into a run.

To add a format, write one module with a class that implements `protocol.Importer`, and list it in `registry.py`.
"""
