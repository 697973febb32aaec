"""Instances, devices, queues and command buffers. Resources are seen through `plan.Resource`."""
