"""The domains that the search runs on: one package for each type of case, with its order and its passes."""
