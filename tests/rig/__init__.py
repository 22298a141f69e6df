"""Drives a lab through the commands that its users have."""
