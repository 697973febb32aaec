"""Entry points, result codes, object lifetime and Ctrl-C. Knows nothing of the layers above."""
