"""Only the django-allauth pages that need no mail server. The names are the ones that it looks up."""

from allauth.account import views as allauth_views
from django.urls import path

from controlplane.accounts import links, views

urlpatterns = [
    path("accounts/login/", allauth_views.login, name="account_login"),
    path("accounts/logout/", allauth_views.logout, name="account_logout"),
    path("accounts/signup/", allauth_views.signup, name="account_signup"),
    path("accounts/inactive/", allauth_views.account_inactive, name="account_inactive"),
    path("accounts/password/set/", allauth_views.password_set, name="account_set_password"),
    path("accounts/password/change/", views.ChangePassword.as_view(), name="account_change_password"),
    path(links.PATH, views.sign_in_by_link, name="sign_in_link"),
]
