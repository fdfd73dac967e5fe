from tests.control.conftest import fleet

__all__ = ["fleet"]
