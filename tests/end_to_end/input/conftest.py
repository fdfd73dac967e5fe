from tests.portal.cli.conftest import (
    _own_home,  # noqa: F401
    run,  # noqa: F401
)
from tests.portal.conftest import postgres_url  # noqa: F401
from tests.portal.notifications.conftest import (
    receiver,  # noqa: F401
    smtp,  # noqa: F401
)
