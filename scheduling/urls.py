from django.urls import path

from scheduling.views import usage

urlpatterns = [
    path("usage/", usage.usage, name="usage"),
    path("waits/", usage.waits, name="waits"),
]
