"""Buffers and images: their memory, their histories of uses, and transfers."""
