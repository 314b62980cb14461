from django.urls import include, path

urlpatterns = [
    path("", include("controlplane.accounts.urls")),
]
