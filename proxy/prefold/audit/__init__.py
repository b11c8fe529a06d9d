"""The audit trail: a record for each request and, where the policy asks, its ledger and turns."""

from prefold.audit.log import AuditLog, Filing

__all__ = ["AuditLog", "Filing"]
