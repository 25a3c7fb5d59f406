"""Pulls, and what else makes or reads captures in bulk."""
