"""The commands and their options. `cli/app.py` imports only the module of the chosen one."""
