"""Topologies: small functions over handoffs. They resume because their steps do."""
