"""The JSON API, on the console's port and over the same services as its pages."""
