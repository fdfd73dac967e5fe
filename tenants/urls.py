"""The page routes of this app."""

from django.contrib.auth.views import LogoutView
from django.urls import path

from tenants.views import account, audit, people, sso, team_requests, tenants, time_zone, tokens

urlpatterns = [
    path("accounts/", account.account, name="account"),
    path("accounts/login/", account.SignIn.as_view(), name="login"),
    path("accounts/logout/", LogoutView.as_view(), name="logout"),
    path("accounts/password/", account.change_password, name="password-change"),
    path("accounts/email/", account.change_email, name="email-change"),
    path("accounts/sso/", sso.start, name="sso"),
    path("accounts/sso/connect/", sso.connect, name="sso-connect"),
    # allauth finds the redirect URI by this name.
    path("accounts/sso/callback/", sso.callback, {"provider_id": sso.PROVIDER_ID}, name="openid_connect_callback"),
    path("accounts/time-zone/", time_zone.choose, name="time-zone"),
    path("accounts/tokens/new/", tokens.new_own_token, name="own-token-new"),
    path("tokens/<int:pk>/revoke/", tokens.revoke, name="token-revoke"),
    path("tokens/<int:pk>/take-over/", tokens.take_over, name="token-take-over"),
    path("tokens/<int:pk>/rotate/", tokens.rotate, name="token-rotate"),
    path("teams/<slug:name>/requests/new/", tenants.ask_for_quota, name="request-new"),
    path("teams/<slug:name>/members/", tenants.set_member, name="member-set"),
    path("teams/<slug:name>/tokens/new/", tokens.new_team_token, name="team-token-new"),
    path("requests/teams/new/", team_requests.ask, name="team-request-new"),
    path("requests/teams/<int:pk>/", team_requests.detail, name="team-request"),
    path("requests/teams/<int:pk>/withdraw/", team_requests.withdraw, name="team-request-withdraw"),
    path("admin/people/", people.people, name="people"),
    path("admin/people/password/", people.new_password, name="password-issue"),
    path("admin/people/<int:pk>/edit/", people.edit, name="person-edit"),
    path("admin/people/<int:pk>/restore/", people.restore, name="person-restore"),
    path("audit/", audit.audit, name="audit"),
]
