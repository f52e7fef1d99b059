"""Parts of Fluid that were still settling in 1.8."""
