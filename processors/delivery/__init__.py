"""The outbox of deliveries, and the dispatchers that send them."""
