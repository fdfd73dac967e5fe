from django.db import migrations, models

from tenants.migration_operations import MoveColumnsLast


class Migration(migrations.Migration):
    dependencies = [
        ("scheduling", "0019_failed_turns"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="any_pool",
            field=models.BooleanField(db_default=False, default=False),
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
