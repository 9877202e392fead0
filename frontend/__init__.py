"""The language: what users record, and what it means. Imports neither `fusion` nor Triton."""
