"""Outgoing HTTP: the client, its authentication, and the APIs that processors call back."""
