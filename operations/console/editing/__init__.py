"""The forms that change the config file."""
