"""Programs to run and to copy. They use public names only."""
