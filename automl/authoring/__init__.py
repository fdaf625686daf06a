"""For plugin authors: the conformance suite, the package template and the listing."""
