"""Who may use the console and the API: named tokens, and sessions."""
