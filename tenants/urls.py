from django.contrib.auth.views import LogoutView
from django.urls import path

from tenants.views import account, audit, fleet, people, tenants, tokens

urlpatterns = [
    path("accounts/", account.account, name="account"),
    path("accounts/login/", account.SignIn.as_view(), name="login"),
    path("accounts/logout/", LogoutView.as_view(), name="logout"),
    path("accounts/password/", account.change_password, name="password-change"),
    path("accounts/tokens/new/", tokens.new_own_token, name="own-token-new"),
    path("tokens/<int:pk>/revoke/", tokens.revoke, name="token-revoke"),
    path("teams/<slug:name>/edit/", tenants.edit_tenant, name="tenant-edit"),
    path("teams/<slug:name>/quotas/<slug:pool_name>/", tenants.edit_quota, name="quota-edit"),
    path("teams/<slug:name>/quotas/<slug:pool_name>/remove/", tenants.remove_quota, name="quota-remove"),
    path("teams/<slug:name>/requests/new/", tenants.ask_for_quota, name="request-new"),
    path("teams/<slug:name>/members/", tenants.set_member, name="member-set"),
    path("teams/<slug:name>/members/<int:pk>/remove/", tenants.remove_member, name="member-remove"),
    path("teams/<slug:name>/tokens/new/", tokens.new_team_token, name="team-token-new"),
    path("admin/tenants/new/", tenants.edit_tenant, name="tenant-new"),
    path("admin/clusters/new/", fleet.edit_cluster, name="cluster-new"),
    path("admin/clusters/<slug:name>/edit/", fleet.edit_cluster, name="cluster-edit"),
    path("admin/pools/new/", fleet.edit_pool, name="pool-new"),
    path("admin/pools/<slug:name>/edit/", fleet.edit_pool, name="pool-edit"),
    path("admin/tiers/new/", fleet.edit_tier, name="tier-new"),
    path("admin/tiers/<slug:name>/edit/", fleet.edit_tier, name="tier-edit"),
    path("admin/people/", people.people, name="people"),
    path("admin/people/password/", people.new_password, name="password-issue"),
    path("audit/", audit.audit, name="audit"),
]
