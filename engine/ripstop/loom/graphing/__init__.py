"""A script's workflows as a flow chart."""
