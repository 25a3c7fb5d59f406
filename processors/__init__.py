"""Turn captures into records, and deliver those to their destinations."""
