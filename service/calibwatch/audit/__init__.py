"""The audit log: kept in the store by `log`, read by `reading`, and announced by `webhook`."""
