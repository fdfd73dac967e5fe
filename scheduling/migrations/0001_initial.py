from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="AppliedQuota",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("guaranteed", models.PositiveIntegerField()),
                ("limit", models.PositiveIntegerField(null=True)),
                ("error", models.TextField(blank=True)),
            ],
        ),
        migrations.CreateModel(
            name="Attempt",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveIntegerField()),
                ("nodes", models.JSONField()),
                ("gpus", models.PositiveIntegerField()),
                ("started_at", models.DateTimeField()),
                ("seen_at", models.DateTimeField(null=True)),
                ("running_at", models.DateTimeField(null=True)),
                ("notice_at", models.DateTimeField(null=True)),
                ("deadline", models.DateTimeField(null=True)),
                ("signalled_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(db_index=True, null=True)),
                (
                    "outcome",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("preempted", "Preempted"),
                            ("cancelled", "Cancelled"),
                            ("timed_out", "Reached its time limit"),
                            ("node_failed", "Lost a node"),
                            ("evicted", "Lost a worker"),
                            ("drained", "Drained for maintenance"),
                            ("rejected", "Rejected by the cluster"),
                            ("stalled", "Did not start in time"),
                            ("deleted", "Deleted outside the portal"),
                        ],
                        max_length=20,
                    ),
                ),
                (
                    "reason",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("reclaim", "Reclaim"),
                            ("tier", "Tier"),
                            ("fair_share", "Fair Share"),
                            ("backfill", "Backfill"),
                            ("move", "Move"),
                        ],
                        max_length=20,
                    ),
                ),
                ("message", models.TextField(blank=True)),
                ("lost_s", models.FloatField(default=0)),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="Checkpoint",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("path", models.CharField(max_length=1000)),
                ("step", models.BigIntegerField(null=True)),
                ("began_at", models.DateTimeField(null=True)),
                ("completed_at", models.DateTimeField(null=True)),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
    ]
