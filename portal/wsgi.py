import os

from django.core.wsgi import get_wsgi_application

from portal.storage.transaction_timeouts import limit_stalls

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")
limit_stalls()
application = get_wsgi_application()
