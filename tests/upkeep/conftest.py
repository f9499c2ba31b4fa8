from callers import person, services

__all__ = ["person", "services"]
