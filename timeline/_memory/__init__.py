"""Device memory, staging memory, and copies to and from the host."""
