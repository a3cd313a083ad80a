LEDGER_REPEATS = 500  # of each operation on a large ledger
