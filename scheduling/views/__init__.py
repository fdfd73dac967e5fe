"""The pages about jobs, quotas, tenants, the fleet and reports. `scheduling/urls.py` lists their routes.

A view parses the request, fetches rows through `visible_to`, calls an action or a query, and renders a template from
its subject's folder under templates/. Views save nothing themselves. They may import `forms`, `queries`, `actions`,
`control` and all below those, but not `api`.
"""
