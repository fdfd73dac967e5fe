from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.actions.tenants import remove_tenant
from tenants.api.base import Endpoint
from tenants.models import Tenant


class TenantRemoval(Endpoint):
    queryset = Tenant.objects.all()
    lookup_field = lookup_url_kwarg = "name"
    lookup_value_converter = "slug"

    @extend_schema(request=None, responses={204: None})
    @action(detail=True, methods=["post"])
    def remove(self, request: Request, name: str) -> Response:
        """For admins. Cancels its jobs and ends its quotas, members and tokens. Its usage history stays."""
        remove_tenant(self.get_object(), actor=self.actor)
        return Response(status=204)
