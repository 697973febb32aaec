"""The life of a command buffer, from its pool to its submit, and the queues of a device."""
