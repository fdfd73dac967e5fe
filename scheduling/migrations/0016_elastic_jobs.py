from django.db import migrations, models

from tenants.migration_operations import MoveColumnsLast


class Migration(migrations.Migration):
    dependencies = [
        ("scheduling", "0015_change_log_and_pod_options"),
    ]

    operations = [
        migrations.AddField(
            model_name="clusterstatus",
            name="failed_turn_at",
            field=models.JSONField(db_default={}, default=dict),
        ),
        migrations.AddField(
            model_name="clusterstatus",
            name="guarantee_waits",
            field=models.JSONField(db_default=[], default=list),
        ),
        migrations.AddField(
            model_name="clusterstatus",
            name="stop_times",
            field=models.JSONField(db_default={}, default=dict),
        ),
        migrations.AddField(
            model_name="job",
            name="allow_spread",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="job",
            name="any_pool",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="job",
            name="min_workers",
            field=models.PositiveIntegerField(null=True),
        ),
        migrations.AlterField(
            model_name="attempt",
            name="outcome",
            field=models.CharField(
                blank=True,
                choices=[
                    ("succeeded", "Succeeded"),
                    ("failed", "Failed"),
                    ("preempted", "Preempted"),
                    ("cancelled", "Cancelled"),
                    ("timed_out", "Reached its time limit"),
                    ("node_failed", "Lost a node"),
                    ("evicted", "Lost a worker"),
                    ("drained", "Drained"),
                    ("rejected", "Rejected by the cluster"),
                    ("stalled", "Did not start in time"),
                    ("deleted", "Deleted outside the portal"),
                    ("unpullable", "Could not pull its image"),
                    ("unschedulable", "Could not be scheduled"),
                    ("unauthorized", "Ran without a place"),
                    ("idle", "Left its GPUs idle"),
                    ("gpu_fault", "Lost a GPU"),
                    ("abandoned", "Its lease lapsed"),
                    ("resized", "Restarted to grow"),
                ],
                max_length=20,
            ),
        ),
        migrations.AlterField(
            model_name="attempt",
            name="reason",
            field=models.CharField(
                blank=True,
                choices=[
                    ("reclaim", "Reclaim"),
                    ("tier", "Tier"),
                    ("fair_share", "Fair Share"),
                    ("budget", "Budget"),
                    ("backfill", "Backfill"),
                    ("move", "Move"),
                    ("resize", "Resize"),
                ],
                max_length=20,
            ),
        ),
        MoveColumnsLast(
            "job",
            [
                *("companions", "resources", "node_selector", "volumes", "secrets", "labels"),
                *("pod", "roles", "manifest", "command", "env", "pod_options"),
            ],
        ),
    ]
