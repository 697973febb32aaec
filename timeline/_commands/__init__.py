"""Command buffers and submits."""
