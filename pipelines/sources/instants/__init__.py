"""Timestamps that are instants in their file, but that Arrow reads as the times of a wall clock."""
