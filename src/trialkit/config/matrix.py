"""A matrix, as an eval or the config declares it."""

from typing import Any

from trialkit.values.record import Record


class Matrix(Record, forbid_unknown_fields=True):
    """The variants of an eval: the product of `axes`, or else `cells`, less those that match one in `exclude`.

    An axis is a list of values, or a dict of labels and values. In a list, `...` stands for the values of the layer
    above; None or False in place of the list turns that layer's axis off. A cell that leaves an axis out takes its
    value from `defaults`, or else runs with each of the axis's values.
    """

    axes: dict[str, Any] = {}
    cells: list[dict[str, Any]] = []
    exclude: list[dict[str, Any]] = []
    defaults: dict[str, Any] = {}
