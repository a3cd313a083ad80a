"""How often a real model is wrong, and how often a wrong answer completes."""
