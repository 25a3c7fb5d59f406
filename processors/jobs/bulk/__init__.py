"""What a commit does apart for the pages of a pull or an import, which come many ids at a time."""
