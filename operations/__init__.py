"""The operator's side: config loading, status, the command line and the console."""
