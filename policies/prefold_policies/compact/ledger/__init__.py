"""The record that stands in for folded turns: verbatim clauses, each with its speaker and its source."""

from prefold_policies.compact.ledger.entries import Handover
from prefold_policies.compact.ledger.extract.items import demands_of, extracts_of
from prefold_policies.compact.ledger.extract.sizing import Demand, allowance_for
from prefold_policies.compact.ledger.output.contract import GENERATOR_VERSION, Ledger
from prefold_policies.compact.ledger.write import WrittenLedger, write_ledger

__all__ = [
    "GENERATOR_VERSION",
    "Demand",
    "Handover",
    "Ledger",
    "WrittenLedger",
    "allowance_for",
    "demands_of",
    "extracts_of",
    "write_ledger",
]
