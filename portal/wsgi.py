"""The WSGI application, for gunicorn."""

import os

from django.core.wsgi import get_wsgi_application

from portal.storage.transaction_timeouts import enable_transaction_timeouts

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")
enable_transaction_timeouts()
application = get_wsgi_application()
