"""Surfaces, swapchains and the frame loop."""
