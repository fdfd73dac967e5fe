from tests.cli.conftest import _own_home, run  # noqa: F401
from tests.notifications.conftest import receiver, smtp  # noqa: F401
from tests.portal.conftest import postgres_url  # noqa: F401
