"""Program to plan."""
