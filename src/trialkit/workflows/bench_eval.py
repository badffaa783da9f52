"""Benchmarks saved by earlier releases import `define` from this module, so it must stay."""

from trialkit.bench.definition import define

__all__ = ["define"]
