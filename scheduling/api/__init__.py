"""The REST API's routes for jobs, quotas, tenants, the fleet and reports. `urls` lists them all.

A view parses its input, fetches through `visible_to`, calls an action or a query, and serializes the result. It may
import anything in `scheduling` except `views` and `tasks`.

The docstrings of views and serializers, and the serializers' class names, are published in the OpenAPI schema. Some
released names therefore differ from the rest of the code: a *standing* is a quota's usage or a node's status, a
*concern* is an alert, *room* is available GPUs, *grounds* are preemption evidence, a *weighing* is a request's review,
*appetites* are CPU and memory per GPU, *disputes* are preemptions grouped by team, *mend* is a finding's fix, and
*recut* is MIG reconfiguration.
"""
