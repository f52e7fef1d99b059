"""What the two kinds of fleet share."""
