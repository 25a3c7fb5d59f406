"""What an operator can ask or do, for the command line and the console alike."""
