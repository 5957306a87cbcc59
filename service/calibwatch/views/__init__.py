"""The engine's state as the plain data that the API, the page and ``replay`` show."""
