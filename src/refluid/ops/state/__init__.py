"""What the compiler inserts to keep values and state apart."""
