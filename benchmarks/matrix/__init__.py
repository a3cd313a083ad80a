"""The same eight faults, put to handoffs and to five peers."""
