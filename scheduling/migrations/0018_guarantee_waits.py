from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("scheduling", "0017_stop_times_and_spread"),
    ]

    operations = [
        migrations.AddField(
            model_name="clusterstatus",
            name="guarantee_waits",
            field=models.JSONField(db_default=[], default=list),
        ),
    ]
