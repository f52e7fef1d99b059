"""What the compiler and other operators put on the autograd tape."""
