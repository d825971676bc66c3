"""What a specification adds to its formula: named predictors, fixed values, identification."""
