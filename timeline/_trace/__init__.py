"""Traces of what the queues and the threads did."""
