"""The tree learners. Each has a `fit`, which is imported when it is first called."""
