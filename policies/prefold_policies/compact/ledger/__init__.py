"""The record that stands in for folded turns: verbatim clauses, each with its speaker and its source."""

from prefold_policies.compact.ledger.contract import GENERATOR_VERSION, Ledger
from prefold_policies.compact.ledger.reading import readings_of
from prefold_policies.compact.ledger.sizing import Demand, allowance_for
from prefold_policies.compact.ledger.write import WrittenLedger, write_ledger

__all__ = ["GENERATOR_VERSION", "Demand", "Ledger", "WrittenLedger", "allowance_for", "readings_of", "write_ledger"]
