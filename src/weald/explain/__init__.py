"""What a fitted ensemble has learned, and whether it was worth it."""
