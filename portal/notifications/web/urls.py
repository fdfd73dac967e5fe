"""The page routes of notifications."""

from django.urls import path

from portal.notifications.web import views

urlpatterns = [
    path("notifications/", views.inbox, name="notifications"),
    path("notifications/read/", views.read_all, name="notifications-read"),
    path("notifications/<int:pk>/", views.follow, name="notification-follow"),
    path("notifications/summaries/<uuid:uid>/", views.summary, name="notification-summary"),
    path("notifications/settings/", views.own_settings, name="notification-settings"),
    path("notifications/settings/test/", views.send_test, name="mail-test"),
    path("notifications/webhooks/new/", views.new_webhook, name="webhook-new"),
    path("notifications/webhooks/<int:pk>/", views.edit_webhook, name="webhook-edit"),
    path("notifications/webhooks/<int:pk>/test/", views.send_test, name="webhook-test"),
    path("notifications/webhooks/<int:pk>/take-over/", views.take_over_webhook, name="webhook-take-over"),
    path("notifications/webhooks/<int:pk>/remove/", views.remove_webhook, name="webhook-remove"),
    path("teams/<slug:name>/webhooks/", views.team_settings, name="team-notifications"),
    path("teams/<slug:name>/webhooks/new/", views.new_webhook, name="team-webhook-new"),
    path("admin/notifications/", views.overview, name="notification-admin"),
    path("admin/notifications/hosts/<int:pk>/remove/", views.disallow, name="webhook-host-remove"),
]
