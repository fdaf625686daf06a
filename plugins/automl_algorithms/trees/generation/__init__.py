"""Generated features: drawing candidates, and screening them with quick fits."""
