"""From input rows to reduced rows: scaled, centred and projected."""
