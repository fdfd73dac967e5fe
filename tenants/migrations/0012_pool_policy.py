from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("tenants", "0011_usernames_ignore_case"),
    ]

    operations = [
        migrations.AddField(
            model_name="pool",
            name="half_life_s",
            field=models.PositiveIntegerField(db_default=86400, default=86400),
        ),
        migrations.AddField(
            model_name="pool",
            name="rack_slowdown",
            field=models.FloatField(db_default=0.15, default=0.15),
        ),
        migrations.AddField(
            model_name="pool",
            name="starvation_threshold_s",
            field=models.PositiveIntegerField(db_default=14400, default=14400),
        ),
    ]
