from tests.support.cli import _own_home, admin, run

__all__ = ["_own_home", "admin", "run"]
