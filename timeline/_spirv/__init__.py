"""Compiling SPIR-V, and reading what it declares. Nothing here calls the driver."""
