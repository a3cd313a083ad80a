"""How well workers do: scores from the ledger, candidates on recorded cases, and live splits."""
