"""Many machines. Temporal places runs and steps on runners; the ledger stays the one record."""
