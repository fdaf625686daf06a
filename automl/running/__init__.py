"""Scheduling trials on threads, processes or a cluster."""
