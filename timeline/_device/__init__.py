"""The device and its queues as the program sees them, and closing a device."""
