"""Short names for variants, which still tell each from the others."""

from collections.abc import Iterable

from trialkit.records.cases import Variant, format_variant
from trialkit.values.short_names import shorten_names


def shorten_variant(variant: Variant, all_variants: Iterable[Variant], width: int) -> str:
    """Format a variant in at most `width` characters, keeping what tells it from the rest of `all_variants`."""
    name = format_variant(variant)
    if len(name) <= width and name.isprintable():
        return name
    all_names = [format_variant(other) for other in all_variants]
    return shorten_names([*all_names, name], width)[name]
