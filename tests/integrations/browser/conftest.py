from callers import manager, person, services, typing_on

__all__ = ["manager", "person", "services", "typing_on"]
