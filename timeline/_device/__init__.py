"""Setting up an instance, a device and its queues, and closing them."""
