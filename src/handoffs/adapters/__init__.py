"""Other people's agents as workers. Each module needs its own extra."""
