"""Many hosts and sandbox workers, joined by NATS JetStream."""
