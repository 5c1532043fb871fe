"""Floor plans with a floor and a ceiling height for each region, held as a triangle mesh."""
