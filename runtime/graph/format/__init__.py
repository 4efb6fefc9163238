"""Graphs as plain data, under names that stay for good, and the file that holds one."""
