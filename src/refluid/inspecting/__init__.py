"""Shows a saved model, as text and as a picture."""
