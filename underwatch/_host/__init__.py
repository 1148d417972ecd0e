"""Reaching the guests of a host, and the service that protects them all."""
