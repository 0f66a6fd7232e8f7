"""A common task that runs itself: a queue of entries, and a referee that scores them."""
