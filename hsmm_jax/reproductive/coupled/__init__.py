"""One chain over biology and tracking behaviour, with each user's own habits and phase lengths."""
