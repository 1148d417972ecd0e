"""What `underwatch` exports."""
