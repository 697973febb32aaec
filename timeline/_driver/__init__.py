"""The binding, the entry points of the driver, and their result codes."""
