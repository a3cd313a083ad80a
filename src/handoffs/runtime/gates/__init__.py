"""Gates: how many calls a downstream gets at once, and how fast."""
