"""From a capture to outputs, without touching the store."""
