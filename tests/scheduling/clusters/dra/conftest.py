from tests.scheduling.control.conftest import fleet

__all__ = ["fleet"]
