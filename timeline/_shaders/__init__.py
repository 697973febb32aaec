"""Pipelines, the variables of their shaders, and the resources that are bound to those."""
