"""A log of what a run's model calls were charged against its budget.

Stored trials do not tell the whole story. They lack the calls of trials that were killed, and have no cost for a reply
without token counts. So each call is logged before it is sent, and again when it ends.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from trialkit.values.record import Record


class Charge(Record):
    """One line of the log. A later line for the same call replaces the earlier one."""

    call: str
    limit_key: str = msgspec.field(default="", name="gate")
    """The host and the model, as in `CallRequest.limit_key`."""
    usd: float | None = None
    """None if there was nothing to base an estimate on."""
    in_flight: bool = False
    exact: bool = False
    """The call was answered, and `usd` is its cost rather than an estimate."""


@dataclass
class Spending:
    """What has already been charged against a budget."""

    usd: float = 0.0
    highest_costs: dict[str, float] = field(default_factory=dict)
    """The cost of the most expensive call so far, by `limit_key`."""
    unknown_calls: int = 0
    """Calls that are missing from `usd`, because their cost is not known."""

    def add(self, other: "Spending") -> None:
        self.usd += other.usd
        self.unknown_calls += other.unknown_calls
        for limit_key, usd in other.highest_costs.items():
            self.note_cost(limit_key, usd)

    def note_cost(self, limit_key: str, usd: float) -> None:
        self.highest_costs[limit_key] = max(self.highest_costs.get(limit_key, 0.0), usd)


class SpendingLog:
    """The log's file. Only the process that holds the run's lock may append to its log."""

    def __init__(self, run_folder: Path) -> None:
        self.path = run_folder / "spending.jsonl"

    def append(self, charge: Charge) -> None:
        # The line break comes first, so that a line which a kill cut short cannot damage the next one.
        with self.path.open("ab") as file:
            file.write(b"\n" + msgspec.json.encode(charge))

    def read(self) -> Spending:
        """Add up the log."""
        spending = Spending()
        in_flight: dict[str, Charge] = {}
        for charge in self._read_charges():
            if charge.in_flight:
                in_flight[charge.call] = charge
                continue
            in_flight.pop(charge.call, None)
            _add_charge(spending, charge.usd)
            if charge.exact and charge.usd is not None:
                spending.note_cost(charge.limit_key, charge.usd)

        # These were in flight when the run was killed, and the provider may have billed them.
        for charge in in_flight.values():
            _add_charge(spending, spending.highest_costs.get(charge.limit_key, charge.usd))
        return spending

    def _read_charges(self) -> Iterator[Charge]:
        if not self.path.exists():
            return
        decoder = msgspec.json.Decoder(Charge)
        with self.path.open("rb") as file:
            for line in file:
                try:
                    yield decoder.decode(line)
                except ValueError:
                    # The line was cut short. Either its call was never sent, or the call's first line still counts.
                    continue


def _add_charge(spending: Spending, usd: float | None) -> None:
    if usd is None:
        spending.unknown_calls += 1
    else:
        spending.usd += usd
