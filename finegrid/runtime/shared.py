"""What tasks and a cluster agree on."""


class Shared:
    """Marks a large object that is sent to a cluster once, however many tasks refer to it."""
