"""What a program records: dispatches, passes, transfers and the `vkCmd*` methods."""
