"""The listening survey. Only `app`, `pages` and `server` need the `study` extra."""
