"""The leading eigenpairs of a normalised affinity, four ways."""
