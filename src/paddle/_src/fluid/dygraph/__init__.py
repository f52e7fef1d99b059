"""The imperative half of Fluid, in which each layer runs at once."""
