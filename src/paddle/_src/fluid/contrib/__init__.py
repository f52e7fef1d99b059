"""What Fluid offered outside its stable interface."""
