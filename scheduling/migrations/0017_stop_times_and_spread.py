from django.db import migrations, models

from tenants.migration_operations import MoveColumnsLast


class Migration(migrations.Migration):
    dependencies = [
        ("scheduling", "0016_elastic_jobs"),
    ]

    operations = [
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
        MoveColumnsLast(
            "job",
            [
                *("companions", "resources", "node_selector", "volumes", "secrets", "labels"),
                *("pod", "roles", "manifest", "command", "env", "pod_options"),
            ],
        ),
    ]
