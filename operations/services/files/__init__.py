"""Moves data between the store and files: captures both ways, and items inwards."""
