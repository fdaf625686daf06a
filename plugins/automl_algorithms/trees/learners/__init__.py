"""The five tree learners. Each has a `fit`, imported when it is first called."""
