"""Feature matrices with a storage-independent interface."""
