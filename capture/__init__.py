"""Receive and keep: verify each request, store it, answer in time."""
