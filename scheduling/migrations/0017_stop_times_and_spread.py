from django.db import migrations, models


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
    ]
