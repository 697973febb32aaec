"""Instances, devices, queues, command buffers and buffers. Knows nothing of windows."""
