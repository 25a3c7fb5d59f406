"""What each table should hold: the outputs of every row, merged column by column."""
