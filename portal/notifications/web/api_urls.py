"""The API routes of notifications."""

from django.urls import path
from rest_framework.routers import SimpleRouter

from portal.notifications.web import api

router = SimpleRouter(use_regex_path=False)
router.register("notifications", api.Notifications, "notification")
router.register("deliveries", api.Deliveries, "delivery")
router.register("webhooks", api.Webhooks, "webhook")
router.register("webhook-hosts", api.AllowedHosts, "webhook-host")

urlpatterns = [
    path(
        "me/notifications/", api.OwnPreferences.as_view({"get": "retrieve", "patch": "partial_update"}), name="choices"
    ),
    path("me/notifications/test/", api.OwnPreferences.as_view({"post": "test"}), name="mail-test"),
    *router.urls,
]
