"""From budgets and the shape of the data to a plan. Nothing here runs anything."""
