"""Which uses conflict."""
