"""Sit down and stand up on command."""
