"""Errors, argument checks, threads and Ctrl-C: what every layer needs, with no Vulkan in it."""
