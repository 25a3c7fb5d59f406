"""The long-running processes, and what they share."""
