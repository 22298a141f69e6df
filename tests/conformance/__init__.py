"""The conformance suite: docs/conformance.md explains it."""
