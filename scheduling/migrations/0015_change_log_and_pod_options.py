from typing import Any

from django.db import migrations, models


def drop_triggers(apps: Any, schema_editor: Any) -> None:
    """Drops the triggers that write to the change log. They are installed after each `migrate`, and not here."""
    with schema_editor.connection.cursor() as cursor:
        if schema_editor.connection.vendor == "sqlite":
            drop = "DROP TRIGGER {}"
            cursor.execute("SELECT name FROM sqlite_master WHERE type = 'trigger' AND sql LIKE '%scheduling_change%'")
        else:
            drop = "DROP FUNCTION {} CASCADE"
            cursor.execute(
                "SELECT proname FROM pg_proc WHERE prosrc LIKE '%scheduling_change%' AND pg_function_is_visible(oid)"
            )
        for (name,) in cursor.fetchall():
            cursor.execute(drop.format(name))


class Migration(migrations.Migration):
    dependencies = [("scheduling", "0014_names_in_any_case")]

    operations = [
        migrations.AddField(model_name="job", name="pod_options", field=models.JSONField(null=True)),
        migrations.CreateModel(
            name="Change",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "position", "token", "row_id", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("position", models.BigIntegerField()),
                ("token", models.BigIntegerField()),
                ("table", models.CharField(max_length=63)),
                ("row_id", models.BigIntegerField()),
            ],
        ),
        migrations.RunPython(migrations.RunPython.noop, drop_triggers),
    ]
