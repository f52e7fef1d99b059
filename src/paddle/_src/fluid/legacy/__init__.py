"""What Fluid had in 2017 and 2018, and 1.8.5 no longer has."""
