"""Readers, row-block arrays and the run format of snugfit. Nothing here knows about learning."""
