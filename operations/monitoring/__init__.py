"""Heartbeats, metrics and alerts."""
