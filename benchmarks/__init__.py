"""Forebay beside its peers, on loopback. docs/performance.md has the method and the figures."""
