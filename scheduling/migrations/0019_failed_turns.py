from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("scheduling", "0018_guarantee_waits")]

    operations = [
        migrations.AddField(
            model_name="clusterstatus",
            name="failed_turn_at",
            field=models.JSONField(db_default={}, default=dict),
        ),
    ]
