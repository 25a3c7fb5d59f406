"""Changes to the config file. Each takes the `revision` that its author saw."""
