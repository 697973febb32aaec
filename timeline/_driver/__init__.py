"""Entry points, result codes and object lifetime. Knows nothing of the layers above."""
