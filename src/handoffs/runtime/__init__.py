"""Runs and their steps: starting, recording, replaying and stopping them."""
