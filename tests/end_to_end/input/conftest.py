from tests.support.cli import _own_home, run

__all__ = ["_own_home", "run"]
