"""What a plugin provides, and what it is given."""
