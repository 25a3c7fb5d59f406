"""The web console: pages drawn on the server, over the functions that the commands use."""
