"""Shaders: what their SPIR-V declares, and the pipelines and descriptor sets made from it."""
