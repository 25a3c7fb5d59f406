"""What a team would otherwise run."""
