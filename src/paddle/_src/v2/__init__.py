"""The layer and trainer API that came before Fluid."""
