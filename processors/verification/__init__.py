"""Compares a SQL destination's tables with what the store says that they should hold."""
