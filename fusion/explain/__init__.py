"""A plan for a person to read: as text, and as a picture."""
