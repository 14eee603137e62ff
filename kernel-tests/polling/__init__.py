"""Polled completion and polled submission."""
