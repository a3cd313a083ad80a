"""Drawing for the terminal: views in, lines out."""
