"""What the search needs to shrink a case of the stage `source`: its order, its passes and its oracle."""
