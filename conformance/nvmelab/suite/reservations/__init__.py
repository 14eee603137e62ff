"""Reservations, their notifications and the Host Identifier."""
